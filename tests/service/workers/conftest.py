from worker.fixtures import clock, patient, runtime, serve, start, workspace

__all__ = ["clock", "patient", "runtime", "serve", "start", "workspace"]
