import subprocess
import sys

SLOW = """
dagster duckdb genai_prices huggingface_hub numpy openvino_genai pandas pyarrow ray scipy tenacity torch
"""


def test_calling_an_endpoint_through_the_gateway_imports_no_slow_library():
    code = "import sys, misstep.models.opening, misstep.agents.gateway.system; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(SLOW.split()) & set(imported) == set()
