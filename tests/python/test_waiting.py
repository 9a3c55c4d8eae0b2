"""Jobs in flight: pipelines, time limits, cancelling, signals and threads."""

import ctypes
import functools
import operator
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tshard
from python.support import PATIENCE, ClusterTest, wait_until
from tshard import _connection, _library

ENDLESS = "x = zeros([1024, 1024], dtype=f64)\n" + "x = x @ x\n" * 4000 + "store late = x"
LARGE = np.ones(1 << 20, np.float32)


class Waiting(ClusterTest):
    agents = 1

    def running_job(self):
        return wait_until(lambda: [j for j in self.cluster.jobs() if j.state == "running"])[0]

    def assert_cancelled(self, job_id):
        wait_until(lambda: not self.cluster.status().jobs)
        self.assertEqual({job.id: job.state for job in self.cluster.jobs()}[job_id], "cancelled")
        self.assertEqual(self.cluster.tensors(), ())

    def test_a_pipeline_behaves_as_if_run_in_order(self):
        self.client.run("keep n = zeros([], dtype=i64)")
        step = self.client.prepare("keep n = n + 1; return n")
        jobs = [step.submit() for _ in range(50)]
        self.assertEqual([job.wait() for job in reversed(jobs)], list(range(50, 0, -1)))
        self.assertEqual((jobs[0].done(), jobs[0].info().state), (True, "done"))

    def test_a_dropped_job_runs_on_and_its_failure_is_not_silent(self):
        self.client.prepare("store t = ones([2])").submit()
        self.assert_same(self.client.get("t"), np.float32([1, 1]))
        job = self.client.prepare("return absent").submit()
        wait_until(job.done)
        with self.assertWarnsRegex(RuntimeWarning, "absent"):
            del job
            self.client.status()

    def test_a_wait_that_times_out_cancels_nothing(self):
        job = self.client.prepare(ENDLESS).submit()
        for timeout in 0, 0.01:
            self.assertRaises(tshard.PendingError, job.wait, timeout)
        running = self.running_job()
        self.assertEqual((job.done(), job.info().id), (False, running.id))
        job.cancel()
        self.assertRaises(tshard.CancelledError, job.wait)
        self.assert_cancelled(running.id)

    def test_a_deadline_does(self):
        self.assertRaises(tshard.DeadlineError, self.client.run, ENDLESS, timeout=0.01)
        self.assertEqual(self.client.tensors(), ())

    def test_ctrl_c_cancels_the_job_and_leaves_the_client_usable(self):
        process = self.start_python(f"""
import signal, tshard
signal.signal(signal.SIGINT, signal.default_int_handler)
client = tshard.connect()
try:
    client.run({ENDLESS!r})
except KeyboardInterrupt:
    print(client.run("return full([], 7)"))
""")
        running = self.running_job()
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.communicate(timeout=PATIENCE)[0], "7.0\n")
        self.assert_cancelled(running.id)

    def test_what_a_handler_raises_during_a_call_into_c_is_kept(self):
        raised = []
        watcher = _connection._watch_signals(raised)
        next(watcher)
        callback = _library.Progress(watcher.__next__)
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        send = functools.partial(ctypes.CDLL(None)["raise"], signal.SIGUSR1)
        # No Python runs between the calls, so the signal is pending when the callback starts.
        self.assertEqual(list(map(operator.call, [callback, send, callback])), [True, 0, False])
        self.assertIsInstance(raised.pop(), KeyboardInterrupt)
        self.assertTrue(callback())

    def test_handlers_that_raise_nothing_disturb_no_transfer(self):
        self.addCleanup(signal.signal, signal.SIGALRM, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, lambda *_: None)
        self.addCleanup(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        for _ in range(5):
            self.assert_same(self.client.run("return x", x=LARGE), LARGE)

    def test_a_call_inside_a_call_is_refused(self):
        class Meddler:
            def __array__(_, *arguments, **keywords):
                self.client.close()

        with self.assertRaisesRegex(tshard.InvalidError, "interrupted"):
            self.client.run("return x", x=Meddler())
        self.assertEqual(len(self.client.status().ranks), 1)

    def test_threads_share_a_client_and_a_program(self):
        program = self.client.prepare("return x + 1")

        def work(number):
            x = np.full(1 << 17 if number % 10 == 0 else 3, number, np.int32)
            self.assert_same(program(x=x), x + 1)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(200)))

    def test_another_thread_can_end_a_wait(self):
        for end, error in (tshard.Job.cancel, "cancelled"), (lambda _: self.client.close(), "clos"):
            job = self.client.prepare(ENDLESS).submit()
            running = self.running_job()

            def end_once_asleep(end=end, job=job):
                wait_until(lambda: self.client._connection._sleepers)
                end(job)

            thread = threading.Thread(target=end_once_asleep)
            thread.start()
            self.assertRaisesRegex(tshard.Error, error, job.wait)
            thread.join()
            self.assert_cancelled(running.id)
