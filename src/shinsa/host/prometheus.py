"""Prometheus metrics, counted since the server started."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from shinsa.core.hosting import Load, Trace

_LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class PrometheusMetrics:
    """Request, token, latency and load metrics for each agent."""

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self._requests = Counter("shinsa_requests", "Requests, by outcome.", ["agent", "status"], registry=registry)
        self._tokens = Counter("shinsa_tokens", "Model tokens.", ["agent", "direction"], registry=registry)
        self._latency = Histogram(
            "shinsa_request_seconds",
            "Latency of requests that succeeded.",
            ["agent"],
            registry=registry,
            buckets=_LATENCY_BUCKETS,
        )
        self._instances = Gauge("shinsa_instances", "Instances now.", ["agent"], registry=registry)
        self._queued = Gauge(
            "shinsa_queued_requests", "Requests that wait for an instance.", ["agent"], registry=registry
        )

    def record_trace(self, agent: str, trace: Trace) -> None:
        self._requests.labels(agent, trace.status).inc()
        self._tokens.labels(agent, "input").inc(trace.input_tokens)
        self._tokens.labels(agent, "output").inc(trace.output_tokens)
        if trace.status == "ok":
            self._latency.labels(agent).observe(trace.seconds)

    def render(self, loads: Mapping[str, Load]) -> bytes:
        self._instances.clear()
        self._queued.clear()
        for agent, load in loads.items():
            self._instances.labels(agent).set(len(load.instances))
            self._queued.labels(agent).set(load.queued)
        return generate_latest(self._registry)
