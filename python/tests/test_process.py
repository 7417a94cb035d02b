"""Python's threads, and the interpreter's exit."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tapegrad as tg

SMALL, LARGE = tg.ones(4), tg.ones((500, 500))


def lets_another_thread_run(call):
    """With no timed switches, the other thread can run only if `call` releases the GIL."""
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(2000):
            call()
            if ran:
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize(
    ("call", "releases"),
    [
        (lambda: LARGE @ LARGE, True),
        (lambda: tg.randn((500, 500)), True),
        (lambda: LARGE[tg.zeros(500, tg.int64)], True),
        (lambda: tg.setitem(LARGE, ..., 1), True),
        (lambda: tg.concat([LARGE, LARGE]), True),
        (lambda: SMALL + SMALL, False),
        (lambda: LARGE[3], False),
    ],
)
def test_only_long_calls_release_the_gil(call, releases):
    assert lets_another_thread_run(call) == releases


@pytest.mark.usefixtures("no_leaks")
def test_threads_share_a_leaf_through_hooks_custom_ops_and_borrowed_arrays():
    shared = tg.zeros(40_000, tg.float64, requires_grad=True)
    shared.register_hook(lambda gradient: gradient * 2)
    same = tg.CustomOp("same", lambda context, x: x.clone(), lambda context, gradient: gradient)

    def work(_):
        (same(shared) * tg.from_dlpack(np.ones(40_000))).sum().backward()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(100)))
    assert (shared.grad == 200).all()


def test_nanobind_reports_no_leaks_at_exit(run_python):
    done = run_python("""
        import numpy as np
        import tapegrad as tg

        model = tg.nn.Sequential(tg.nn.Linear(2, 2), tg.nn.ReLU())
        optimizer = tg.optim.Adam(model.parameters())
        x = tg.from_dlpack(np.ones((3, 2), "float32")).requires_grad_()
        array, capsule = x.numpy(), x.__dlpack__()
        handle = x.register_hook(lambda gradient: gradient * x)  # A cycle through C++.

        def forward(context, x):
            context.result = x * 2
            return context.result

        with tg.profiler() as profile:
            loss = tg.CustomOp("twice", forward, lambda context, g: g * 2)(model(x)).sum()
            loss.backward(create_graph=True)
        optimizer.step()
        kept = tg.default_generator(), tg.Generator(), tg.nn.Batches(4, 2), x.topk(1)
        tg.no_grad().__enter__()
    """)
    assert done.stderr == ""


def test_a_real_leak_would_be_reported(run_python):
    done = run_python("""
        import ctypes
        import tapegrad as tg
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(tg.ones(1)))
    """)
    assert "leaked 1 instance" in done.stderr


def test_exit_while_a_daemon_thread_computes(run_python):
    done = run_python("""
        import threading
        import tapegrad as tg

        def spin():
            x = tg.ones((200, 200), requires_grad=True)
            x.register_hook(lambda gradient: started.set())
            while True:
                try:
                    (x @ x).sum().backward()
                except tg.AutogradError:
                    pass

        started = threading.Event()
        threading.Thread(target=spin, daemon=True).start()
        print(started.wait())
    """)
    assert done.stdout == "True\n"


@pytest.mark.parametrize("threads", [1, 2])
def test_children_forked_beside_a_busy_thread_compute(run_python, threads):
    done = run_python(f"""
        import multiprocessing
        import os
        import signal
        import threading
        import numpy as np
        import tapegrad as tg

        def compute():
            borrowed = tg.from_dlpack(np.ones(50_000, "float32"))
            (shared * borrowed + tg.rand(50_000)).sum().backward()
            return shared.grad.min().item() == shared.grad.max().item()

        def keep_busy():
            while not stop.is_set():
                compute()

        def child():
            signal.alarm(20)
            os._exit(0 if compute() else 1)

        tg.set_num_threads({threads})
        shared = tg.ones(50_000, requires_grad=True)
        shared.register_hook(lambda gradient: gradient * 2)
        stop = threading.Event()
        busy = threading.Thread(target=keep_busy)
        busy.start()
        for _ in range(100):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            if process.exitcode != 0:
                break
        stop.set()
        busy.join()
        print(process.exitcode)
    """)
    assert done.stdout == "0\n"


def test_a_forked_child_computes_after_its_parent_used_threads(run_python):
    done = run_python("""
        import os
        import tapegrad as tg

        tg.set_num_threads(2)
        x = tg.ones((400, 400))
        x @ x
        if os.fork() == 0:
            os._exit(0 if (x @ x).min().item() == 400 else 1)
        print(os.wait()[1])
    """)
    assert done.stdout == "0\n"
