"""OpenTelemetry traces to cases."""
