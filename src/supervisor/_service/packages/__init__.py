"""Which version serves each package's name, and every way in which that changes."""

from supervisor._service.packages.applying import ApplyOperations
from supervisor._service.packages.catalog import Catalog
from supervisor._service.packages.configuration import SettingsOperations
from supervisor._service.packages.contracts import ContractOperations
from supervisor._service.packages.gate import Gate
from supervisor._service.packages.operations import PackageOperations
from supervisor._service.packages.routing import Router
from supervisor._service.packages.trial import Trial

__all__ = [
    "ApplyOperations",
    "Catalog",
    "ContractOperations",
    "Gate",
    "PackageOperations",
    "Router",
    "SettingsOperations",
    "Trial",
]
