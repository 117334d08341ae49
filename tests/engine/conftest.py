from support.engine_fixtures import gate, in_a_folder_of_its_own, runner, start

__all__ = ["gate", "in_a_folder_of_its_own", "runner", "start"]
