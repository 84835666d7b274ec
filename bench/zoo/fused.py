"""Files with ONNX Runtime's own operators, written by its tools."""

from pathlib import Path

from bench.paths import CACHE, cached
from bench.zoo import hub
from bench.zoo.published import MiniLm

FOLDER = CACHE / "bench"


def minilm(precision: str = "fp32") -> Path:
    """Through the transformer optimizer: "fp32", "fp16", or "int8" after `quantize_dynamic`."""

    def optimize(path: Path) -> None:
        from onnxruntime.transformers import optimizer

        model = optimizer.optimize_model(str(MiniLm().file()), num_heads=12, hidden_size=384)
        if precision == "fp16":
            model.convert_float_to_float16()
        model.save_model_to_file(str(path))

    def quantize(path: Path) -> None:
        import onnx
        from onnxruntime import quantization

        # Shape inference does not know the fused operators.
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(minilm(), path, extra_options=options)

    make = quantize if precision == "int8" else optimize
    return cached(FOLDER / f"minilm.fused-{precision}.onnx", make)


def smollm2(precision: str) -> Path:
    """Through onnxruntime-genai's builder: "fp32" or "int4"."""
    return hub.genai_export("HuggingFaceTB/SmolLM2-135M-Instruct", precision)


def save_optimized(source: Path, target: Path) -> None:
    """Saves what a session makes of the model at the extended level."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
