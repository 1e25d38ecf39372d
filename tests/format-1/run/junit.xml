<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="format-1" tests="5" failures="1" errors="0">
<testsuite name="py3.11-six1.15.0/unit" tests="2" failures="0" errors="0" skipped="0" time="0.003"><properties><property name="python" value="3.11" /><property name="six" value="1.15.0" /><property name="mlmatrix.cell" value="py3.11-six1.15.0" /><property name="mlmatrix.suite" value="unit" /><property name="mlmatrix.status" value="passed" /><property name="mlmatrix.image" value="mlmatrix/format-1:cc7f5da1f44afc6fea24210e" /></properties><testcase name="test_flaky" classname="py3_11-six1_15_0.unit.test_it" time="0.001"><flakyFailure message="AssertionError: assert '1' == '2'&#10;  &#10;  - 2&#10;  + 1" type="failed"><stackTrace>def test_flaky():
&gt;       assert os.environ["MLMATRIX_ATTEMPT"] == "2"
E       AssertionError: assert '1' == '2'
E         
E         - 2
E         + 1

test_it.py:11: AssertionError</stackTrace></flakyFailure></testcase><testcase name="test_old" classname="py3_11-six1_15_0.unit.test_it" time="0.001" /></testsuite>
<testsuite name="py3.11-six1.16.0/unit" tests="2" failures="1" errors="0" skipped="0" time="0.002"><properties><property name="python" value="3.11" /><property name="six" value="1.16.0" /><property name="mlmatrix.cell" value="py3.11-six1.16.0" /><property name="mlmatrix.suite" value="unit" /><property name="mlmatrix.status" value="failed" /><property name="mlmatrix.reason" value="tests" /><property name="mlmatrix.image" value="mlmatrix/format-1:24bebbc6ee4a5040cfc1ab1a" /></properties><testcase name="test_flaky" classname="py3_11-six1_16_0.unit.test_it" time="0.001"><flakyFailure message="AssertionError: assert '1' == '2'&#10;  &#10;  - 2&#10;  + 1" type="failed"><stackTrace>def test_flaky():
&gt;       assert os.environ["MLMATRIX_ATTEMPT"] == "2"
E       AssertionError: assert '1' == '2'
E         
E         - 2
E         + 1

test_it.py:11: AssertionError</stackTrace></flakyFailure></testcase><testcase name="test_old" classname="py3_11-six1_16_0.unit.test_it" time="0.001"><failure message="AssertionError: assert '1.16.0' &lt; '1.16'&#10; +  where '1.16.0' = six.__version__">def test_old():
&gt;       assert six.__version__ &lt; "1.16"
E       AssertionError: assert '1.16.0' &lt; '1.16'
E        +  where '1.16.0' = six.__version__

test_it.py:7: AssertionError</failure><rerunFailure message="AssertionError: assert '1.16.0' &lt; '1.16'&#10; +  where '1.16.0' = six.__version__" type="failed"><stackTrace>def test_old():
&gt;       assert six.__version__ &lt; "1.16"
E       AssertionError: assert '1.16.0' &lt; '1.16'
E        +  where '1.16.0' = six.__version__

test_it.py:7: AssertionError</stackTrace></rerunFailure></testcase></testsuite>
<testsuite name="py3.11-six99.0.0/unit" tests="1" failures="0" errors="0" skipped="1" time="0.0"><properties><property name="python" value="3.11" /><property name="six" value="99.0.0" /><property name="mlmatrix.cell" value="py3.11-six99.0.0" /><property name="mlmatrix.suite" value="unit" /><property name="mlmatrix.status" value="infeasible" /><property name="mlmatrix.reason" value="no-solution" /></properties><testcase name="no-solution" classname="py3_11-six99_0_0.unit.mlmatrix" time="0.0"><skipped message="infeasible: six has no release 99.0.0.">six has no release 99.0.0.</skipped></testcase></testsuite>
</testsuites>
