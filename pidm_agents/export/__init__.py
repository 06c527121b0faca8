"""An agent as one ONNX file, and that file as a policy. Only writing it imports torch."""

from pidm_agents.export.runtime import OnnxPolicy, load_onnx
from pidm_agents.export.writer import Export, export_onnx, refuse_own_parts

__all__ = ["Export", "OnnxPolicy", "export_onnx", "load_onnx", "refuse_own_parts"]
