from support.runtime_fixtures import begin, disk

__all__ = ["begin", "disk"]
