"""A custom MLServer runtime, which is faster than its scikit-learn one."""

from equation import egfr
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Egfr(MLModel):
    async def predict(self, payload):
        estimates = egfr(*NumpyCodec.decode_input(payload.inputs[0]).T)
        outputs = [NumpyCodec.encode_output("egfr", estimates)]
        return InferenceResponse(model_name=self.name, outputs=outputs)

    async def predict_stream(self, payloads):
        async for payload in payloads:
            yield await self.predict(payload)
