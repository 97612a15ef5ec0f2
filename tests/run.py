"""Runs the unit programs of each build folder named, then pytest, and prints one total.

With STOKER_TEST_DEVICE=cuda it runs only the tests that follow that variable, on the GPU.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count, environ
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
UNIT_TIMEOUT_S = 900
ON_GPU = environ.get("STOKER_TEST_DEVICE") == "cuda"
GPU_TESTS = (
    "adapter_folders",
    "adapters",
    "card_faults",
    "deterministic",
    "draft_heads",
    "families",
    "experts",
    "quantized",
    "offloading",
    "parallel",
    "parallel_handover",
    "parallel_launch",
    "parallel_shares",
    "pooling_models",
    "vision_models",
    "real_models",
    "recurrent_states",
    "speculation",
    "soak",
    "sanitizer",
)


def run_unit_program(program: Path) -> Counter[str]:
    # ThreadSanitizer needs a fixed address layout on kernels that randomise many bits.
    prefix = ["setarch", "-R"] if program.parent.parent.name == "thread" else []
    command = ["timeout", str(UNIT_TIMEOUT_S), *prefix, str(program)]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    output = result.stdout.decode(errors="replace")
    counts = Counter(
        passed=len(re.findall(r"^\[ +OK \]", output, re.M)),
        failed=len(set(re.findall(r"^\[ +FAILED +\] (\w+)$", output, re.M))),
        skipped=len(set(re.findall(r"^\[ +SKIPPED \] (\w+)$", output, re.M))),
    )
    if result.returncode != 0 or not counts.total():
        counts["failed"] = max(counts["failed"], 1)
        print(output)
    reasons = "".join(f"\n  {line}" for line in sorted(set(re.findall(r"^skipped: .*", output, re.M))))
    print(f"{program.relative_to(ROOT)}: {'FAILED' if counts['failed'] else 'ok'}{reasons}", flush=True)
    return counts


def run_pytest() -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={report}"]
        command += [f"tests/e2e/test_{name}.py" for name in GPU_TESTS if ON_GPU]
        status = subprocess.run(command, cwd=ROOT, check=False).returncode
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    counts: Counter[str] = Counter()
    for case in cases:
        tags = {child.tag for child in case}
        counts["failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"] += 1
    if status != 0:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def main() -> int:
    names = sorted(
        source.stem for source in (ROOT / "tests/unit").glob("test_ops*.c" if ON_GPU else "test_*.c")
    )
    programs = [ROOT / build / "tests" / name for build in sys.argv[1:] for name in names]
    with ThreadPoolExecutor(cpu_count()) as pool:
        total = sum(pool.map(run_unit_program, programs), Counter[str]())
    total += run_pytest()
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
