from tests.helpers.fixtures import small_project

__all__ = ["small_project"]
