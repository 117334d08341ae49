from support.engine_fixtures import gate, in_a_folder_of_its_own

__all__ = ["gate", "in_a_folder_of_its_own"]
