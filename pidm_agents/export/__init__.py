"""An agent as one ONNX file, with its scaling and its predictor inside. See `docs/export.md`."""

from pidm_agents.export.writer import Export, export_onnx, refuse_own_parts

__all__ = ["Export", "export_onnx", "refuse_own_parts"]
