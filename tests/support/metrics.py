"""Scrapes a target as Prometheus would."""

from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families


def set_metrics(target, value):
    """`value` is TOML."""
    target.config.write_text(f"metrics = {value}\n{target.config.read_text()}")
    return target


def get(port, path="/metrics", host="127.0.0.1"):
    with closing(HTTPConnection(host, port, timeout=60)) as client:
        client.request("GET", path)
        reply = client.getresponse()
        return reply.status, reply.read().decode()


class Page:
    def __init__(self, port):
        status, self.text = get(port)
        assert status == 200
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def matching(self, name, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == f"laneway_{name}" and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        (sample,) = self.matching(name, **labels)
        return sample.value
