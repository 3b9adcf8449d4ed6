"""How the import of a pretrained model fails."""

from gpumodel.errors import UserError


class ModelImportError(UserError):
    """The model cannot be fetched or read, or is not one that can be imported."""
