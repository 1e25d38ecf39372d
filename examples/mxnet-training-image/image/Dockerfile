# Stands for a vendor's training image. mlmatrix never builds it: it tests the result as it is.
FROM python:3.10-slim AS wheels
RUN apt-get update -qq && apt-get install -qq -y --no-install-recommends gcc libc6-dev
RUN pip wheel --quiet --use-pep517 --wheel-dir /wheels \
    mxnet==1.9.1 smdebug==1.0.12 sagemaker-training==4.4.8 "numpy<1.24" "protobuf<3.21" "setuptools<70"

FROM python:3.10-slim
RUN apt-get update -qq && apt-get install -qq -y --no-install-recommends libgomp1 libquadmath0 \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1001 trainer
COPY --from=wheels /wheels /wheels
RUN pip install --quiet --no-cache-dir --no-index /wheels/*.whl
USER trainer
ENTRYPOINT ["train"]
