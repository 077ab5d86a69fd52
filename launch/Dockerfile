# The image for `--launch=tpu`. From the checkout's root: docker build --file launch/Dockerfile --tag IMAGE .
FROM python:3.14-slim
COPY pyproject.toml README.md LICENSE /src/
COPY data_pipelines /src/data_pipelines
COPY gap_jax /src/gap_jax
COPY configs /src/configs
COPY launch /src/launch
RUN pip install --no-cache-dir /src "jax[tpu]" && rm -r /src
# So that hundreds of hosts do not each fetch the weights.
RUN python -c "from gap_jax.backbones.files import WeightFile; print(WeightFile.locate('facebook/dinov2-small').path)"
