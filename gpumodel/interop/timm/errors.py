from gpumodel.errors import UserError


class ModelImportError(UserError):
    pass
