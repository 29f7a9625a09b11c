"""The kit's own machinery: a check that should fail does, and fails alone."""

import os
import tempfile
import unittest
from pathlib import Path

from gpukit import report
from gpukit.checks import CHECKS, benchmark, bounds, devices, needs, sandbox
from gpukit.machine import Machine
from gpukit.outcome import Failed, Passed
from gpukit.probes import CHUNK, fill
from gpukit.runner import TOTAL_SECONDS, Check, run_all


def shell(script, limit=60, reserve=0):
    def run(machine):
        machine.native(["sh", "-c", script]).finish()
        return Passed("fine")

    return Check("shell", run, limit, reserve)


def results(*checks, total=TOTAL_SECONDS):
    with tempfile.TemporaryDirectory() as scratch:
        return list(run_all(Machine(Path(scratch), simulated=False), checks, total))


class Runner(unittest.TestCase):
    def test_a_failure_carries_the_output_and_the_next_check_runs(self):
        failed, passed = results(shell("echo early >&2; echo late >&2; exit 4"), shell("true"))
        self.assertEqual((failed.result, failed.summary), ("failed", "exit status 4: late"))
        self.assertIn("    early\n", report.diagnosis(failed))
        self.assertEqual(passed.result, "passed")

    def test_a_program_that_hangs_is_ended_and_fails_alone(self):
        hung, passed = results(shell("trap '' ABRT TERM; sleep 600", limit=0.2), shell("true"))
        self.assertEqual(hung.summary, "it ran past its time limit")
        self.assertEqual(passed.result, "passed")

    def test_slow_checks_leave_later_ones_their_reserve(self):
        slow, last = results(shell("exec sleep 600", 600), shell("true", reserve=30), total=30.2)
        self.assertEqual((slow.result, last.result), ("failed", "passed"))

    def test_what_a_check_leaves_running_is_ended(self):
        def leave(machine):
            process = machine.native(["sh", "-c", "echo $$; exec sleep 600"])
            process.wait_for_output("\n")
            return Passed(process.stdout)

        [left] = results(Check("leave", leave, 60, 0))
        self.assertRaises(ProcessLookupError, os.kill, int(left.summary), 0)

    def test_a_bug_in_a_check_is_a_failure(self):
        [result] = results(Check("bug", lambda _: {}["key"], 1, 0))
        self.assertEqual((result.result, result.summary), ("failed", "KeyError('key')"))

    def test_a_missing_framework_is_skipped_with_the_reason(self):
        [result] = results(Check("x", lambda m: needs.optional(m, "X", "no_such_module"), 1, 0))
        self.assertEqual(result.result, "skipped")
        self.assertEqual(result.summary, "no_such_module is not installed")

    def test_the_reserves_fit_the_time_allowed(self):
        self.assertLess(sum(check.reserve for check in CHECKS), TOTAL_SECONDS - 40)


class Benchmark(unittest.TestCase):
    def judge(self, busy, seconds):
        counts = dict.fromkeys(["gpushare", "no_control", "credits_per_launch"], busy)
        figure = {"measure": "device busy", "target": {"at_least": 95}, "met": busy >= 95, **counts}
        return benchmark.judge([{"figures": [figure]}], seconds).summary

    def test_a_missed_target_fails_only_at_full_length(self):
        self.assertEqual(self.judge(90, 2), "0 of 1 targets met, counting for 2 s")
        self.assertEqual(self.judge(96, 10), "1 of 1 targets met, counting for 10 s")
        self.assertRaisesRegex(Failed, "only 0 of 1", self.judge, 90, 10)

    def test_no_work_or_more_than_the_device_holds_fails(self):
        for busy in (0, 200):
            self.assertRaisesRegex(Failed, "percent of one device", self.judge, busy, 2)

    def test_it_fits_the_time_left_and_has_its_full_length_alone(self):
        self.assertEqual(benchmark.window(121), 2)
        self.assertEqual(benchmark.window(CHECKS[-1].limit), benchmark.FULL_SECONDS)


class Bounds(unittest.TestCase):
    def judge(self, tenant, fenced, unfenced):
        counts = f"fenced launches {fenced}, unfenced launches {unfenced}, violations 0"
        bounds.require_all_fenced("tenant run-1", f"tenant {tenant} under bounds Mask: {counts}")

    def test_times_count_only_if_the_daemon_saw_every_launch_fenced(self):
        self.judge("run-1", 5, 0)
        self.assertRaisesRegex(Failed, "and 1 were not", self.judge, "run-1", 5, 1)
        self.assertRaisesRegex(Failed, "0 launches were fenced", self.judge, "run-12", 5, 0)


class Sandbox(unittest.TestCase):
    def gap(self, times, kernels=9):
        reports = [{"elapsed_seconds": time, "done": True, "kernels": kernels} for time in times]
        return sandbox.longest_gap(reports)

    def test_a_stall_is_the_longest_time_between_reports(self):
        self.assertEqual(self.gap([0, 0.25, 2, 2.5]), 1.75)

    def test_a_neighbour_that_did_nothing_fails(self):
        self.assertRaisesRegex(Failed, "did not finish any work", self.gap, [0, 1], 0)


class Devices(unittest.TestCase):
    def test_kernels_that_only_touch_did_not_run_at_once(self):
        self.assertEqual(devices.most_at_once([[0, 5], [5, 9], [9, 12]]), 1)
        self.assertEqual(devices.most_at_once([[0, 9], [1, 3], [4, 7], [6, 12]]), 3)

    def test_a_move_that_did_nothing_fails(self):
        self.assertRaisesRegex(Failed, "already", devices.figures, "mover is on GPU 0 already")


class Fill(unittest.TestCase):
    def fill(self, room, error=MemoryError):
        taken = []

        def allocate(size):
            if len(taken) == room:
                raise error
            taken.append(size)

        return fill(8 * CHUNK, allocate, lambda error: isinstance(error, MemoryError))

    def test_a_refusal_near_the_quota_passes(self):
        self.assertEqual(self.fill(7), 7 * CHUNK)

    def test_no_refusal_fails(self):
        self.assertRaisesRegex(Failed, "past its quota", self.fill, 100)

    def test_an_early_refusal_fails(self):
        self.assertRaisesRegex(Failed, "refused after only", self.fill, 3)

    def test_another_error_is_not_a_refusal(self):
        self.assertRaises(OSError, self.fill, 7, OSError)
