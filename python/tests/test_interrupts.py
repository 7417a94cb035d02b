def test_a_signal_stops_a_long_pass_with_nothing_stored(run_python):
    run_python("""
        import signal
        import tapegrad as tg

        x = tg.ones((256, 256), requires_grad=True)
        y = x
        for _ in range(500):
            y = y @ tg.eye(256)
        loss = y.sum()

        # The timer starts once the pass is under way.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        start = loss.register_hook(lambda g: signal.setitimer(signal.ITIMER_REAL, 0.002) and None)
        for run in (loss.backward, lambda: tg.grad(loss, x)):
            try:
                run()
            except KeyboardInterrupt:
                assert x.grad is None
            else:
                raise AssertionError("the pass ran to its end")

        start.remove()
        loss.backward()
        assert x.grad.sum().item() == 256 * 256
    """)
