"""The alert rules under promtool, and the dashboard's queries on a real Prometheus."""

import json
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from laneway.lab.sandbox import free_tcp_port
from support.metrics import Page
from support.target import DB, LANEWAY, ROOT, UNLISTED, perf, wait_until
from support.wire import connect_status

FOLDER = ROOT / "configs/monitoring"
RULES = (FOLDER / "alerts.yml").read_text()
PROMTOOL, PROMETHEUS = LANEWAY.with_name("promtool"), LANEWAY.with_name("prometheus")
pytestmark = pytest.mark.skipif(
    not PROMETHEUS.exists(), reason="NOT RUN: these need Prometheus, from `make test-tools`"
)
BUCKET = 'laneway_tenant_latency_seconds_bucket{{tenant="db", lane="latency", le="{}"}}'
# For each alert, series as they are when all is well, and when it must fire.
CASES = {
    "Down": {'up{job="laneway"}': ("1x30", "0x30")},
    "VolumeUnavailable": {'laneway_volume_available{volume="v"}': ("1x29 0", "0x30")},
    "DiskFailing": {'laneway_volume_condition{condition="failing"}': ("1x5", "1x30")},
    "PoolUnavailable": {'laneway_pool_available{pool="p"}': ("1x30", "0x30")},
    "PoolNearlyFull": {
        "laneway_pool_free_bytes": ("11x30", "9x30"),
        "laneway_pool_size_bytes": ("100x30", "100x30"),
    },
    "LatencyTenantSlow": {
        BUCKET.format("0.008192"): ("0+995x30", "0+900x30"),
        BUCKET.format("0.032768"): ("0+1000x30", "0+1000x30"),
        BUCKET.format("+Inf"): ("0+1000x30", "0+1000x30"),
    },
    "HostsRefused": {'laneway_refused_connects_total{cause="dhchap"}': ("0x27 1x3", "0+1x30")},
}


def test_each_alert_fires_when_it_should_and_not_before(folder):
    assert re.findall(r"alert: Laneway(\w+)", RULES) == list(CASES)
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [
                {"series": key, "values": pair[fires]} for key, pair in series.items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "30m",
                    "exp_samples": [{"labels": f'{{alertname="Laneway{name}"}}', "value": 1}]
                    * fires,
                }
            ],
        }
        for name, series in CASES.items()
        for fires in (False, True)
    ]
    suite = {"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests}
    (folder / "tests.json").write_text(json.dumps(suite))
    result = subprocess.run(
        [PROMTOOL, "test", "rules", folder / "tests.json"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_panel_shows_something_of_a_loaded_target(serve_pools, folder, held):
    port, address = free_tcp_port(), f"127.0.0.1:{free_tcp_port()}"
    target, api = serve_pools(settings=f'metrics = "127.0.0.1:{port}"\n')
    api.create(tenants=["db", "etl"])
    job = {"job_name": "laneway", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (folder / "prometheus.json").write_text(json.dumps(config))
    options = f"--config.file={folder}/prometheus.json --storage.tsdb.path={folder}/data"
    command = [PROMETHEUS, *options.split(), f"--web.listen-address={address}", "--log.level=error"]
    held.callback(held.enter_context(subprocess.Popen(command)).kill)
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    queries = [panel["targets"][0] for panel in panels]

    def shows(query):
        text = query["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
        url = f"http://{address}/api/v1/query?{urlencode({'query': text})}"
        with suppress(OSError), build_opener(ProxyHandler({})).open(url) as answer:
            labels = set(re.findall(r"{{(\w+)}}", query["legendFormat"]))
            return any(
                each["value"][1] != "NaN" and labels <= each["metric"].keys()
                for each in json.load(answer)["data"]["result"]
            )

    def all_show():
        perf(target.url(), "--hostnqn", DB)
        connect_status(target.port, target.nqn(), UNLISTED)
        queries[:] = [each for each in queries if not shows(each)]
        return not queries

    wait_until(all_show, 60)
    assert [name for name in re.findall(r"laneway_\w+", RULES) if name not in Page(port).text] == []
