"""The types of the data that the runner's processes write and read. Nothing here is checked at run time.

Python 3.7 has no `TypedDict`, so the runner imports these modules only under TYPE_CHECKING.
"""
