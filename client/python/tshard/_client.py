"""Clients and programs: the calls that users make."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self

from tshard import _library as library
from tshard._connection import Connection
from tshard._errors import InvalidError
from tshard._info import (
    ClusterInfo,
    ExplanationInfo,
    GroupInfo,
    Info,
    JobInfo,
    JobList,
    TensorInfo,
    TensorList,
    TraceInfo,
)
from tshard._job import Job
from tshard._values import Framework, allocator, bind, borrow

Inputs = Mapping[str, Any]
Path = str | os.PathLike[str]


class Program:
    """A program from Client.prepare(). Calling it runs it, with the keywords of Client.run()."""

    def __init__(
        self,
        connection: Connection,
        text: str,
        framework: Framework,
        donate: bool = False,
        trace: bool = False,
    ) -> None:
        self.text = text
        self.donate = donate
        self.trace = trace
        self._connection = connection
        self._allocate = allocator(framework)

    def __call__(
        self,
        /,
        *,
        group: str | None = None,
        timeout: float | None = None,
        inputs: Inputs | None = None,
        **named: Any,
    ) -> Any:
        with Job(self._connection, self._allocate, private=True) as job:
            self._start(job, library.submit, group, timeout, inputs, named)
            return job.wait()

    def submit(
        self,
        /,
        *,
        group: str | None = None,
        timeout: float | None = None,
        inputs: Inputs | None = None,
        **named: Any,
    ) -> Job:
        """Returns once the inputs are sent. Jobs in flight behave as if run in order."""
        with Job(self._connection, self._allocate) as job:
            self._start(job, library.submit, group, timeout, inputs, named)
            return job

    def explain(
        self,
        pass_name: str | None = None,
        /,
        *,
        group: str | None = None,
        timeout: float | None = None,
        inputs: Inputs | None = None,
        **named: Any,
    ) -> ExplanationInfo:
        """Plans the program, and runs nothing.

        With the name of one of the planner's passes, the answer has only that pass's result, as
        text in `listing`. The passes are "syntax", "graph", "placement", "steps" and "fusion".
        """
        option = {"pass": library.optional_text(pass_name)}
        with Job(self._connection, self._allocate) as job:
            self._start(job, library.explain, group, timeout, inputs, named, **option)
            job.wait()
        explanation = job.info().explanation
        assert explanation is not None
        return explanation

    def _start(
        self,
        job: Job,
        call: Any,
        group: str | None,
        timeout: float | None,
        inputs: Inputs | None,
        named: Inputs,
        **more: bytes | None,
    ) -> None:
        if inputs is not None:
            if not isinstance(inputs, Mapping):
                raise TypeError('inputs= takes a dict; bind that name with inputs={"inputs": x}')
            if twice := inputs.keys() & named.keys():
                raise InvalidError(f"{min(twice)} is bound twice")
            named = {**inputs, **named}
        options = library.job_options(group, timeout, donate=self.donate, trace=self.trace, **more)
        connection = self._connection
        borrowed: list[object] = []
        with connection.turn():
            connection.require_open()
            program = connection.program(self.text)
            library.unbind_all(program)
            for name, value in named.items():
                bind(program, name, value, borrowed)
            job._start(call, program, options)


class Client:
    """A connection to the daemon, from connect() or dev(). Threads may share it."""

    def __init__(self, connection: Connection, endpoint: str | None, framework: Framework) -> None:
        self.endpoint = endpoint
        self._connection = connection
        self._framework = framework

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be copied or pickled; connect again")

    def close(self) -> None:
        """Cancels its jobs in flight, and frees its kept tensors."""
        self._connection.close()

    def prepare(
        self,
        text: str,
        *,
        framework: Framework | None = None,
        donate: bool = False,
        trace: bool = False,
    ) -> Program:
        """Has the daemon check the text.

        With `donate` its jobs may overwrite the tensors that they replace, which saves that much
        memory. A job that fails still leaves them as they were.
        With `trace` their steps are timed exactly on GPUs too, and their traces are kept longer.
        """
        with self._connection.turn():
            self._connection.require_open()
            self._connection.program(text)
        return Program(self._connection, text, framework or self._framework, donate, trace)

    def run(
        self,
        text: str,
        /,
        *,
        group: str | None = None,
        timeout: float | None = None,
        inputs: Inputs | None = None,
        **named: Any,
    ) -> Any:
        """Runs a program, and gives None, its one result, or a tuple of several.

        Each other keyword, and each key of `inputs`, binds a name of the program: to an array or a
        tensor (perhaps Placed), to a number, or by a str to the stored tensor of that name.
        `timeout` is the job's deadline, in seconds.
        """
        program = Program(self._connection, text, self._framework)
        return program(group=group, timeout=timeout, inputs=inputs, **named)

    def explain(
        self, text: str, pass_name: str | None = None, /, **keywords: Any
    ) -> ExplanationInfo:
        """Does what Program.explain() does, with the keywords of run()."""
        return self.prepare(text).explain(pass_name, **keywords)

    def put(
        self,
        name: str,
        value: Any,
        placement: str | None = None,
        *,
        group: str | None = None,
        timeout: float | None = None,
    ) -> None:
        """Stores an array or a tensor."""
        _owner, data = borrow(value)
        arguments = library.text(name), *data, library.optional_text(placement)
        self._finish(library.put, *arguments, library.job_options(group, timeout))

    def get(
        self,
        name: str,
        /,
        *,
        member: int | None = None,
        framework: Framework | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Fetches a stored or kept tensor's whole value, or what one member holds."""
        selection = library.Selection.pointer(library.texts([name]), 1, True)
        whose = library.WHOLE if member is None else library.integer(member, "the member")
        options = library.job_options(None, timeout)
        return self._finish(library.get, selection, whose, options, framework=framework).wait()

    def delete(self, *names: str, glob: bool = False, timeout: float | None = None) -> None:
        """Deletes all of them, or none. They are patterns only with `glob`."""
        if names:
            selection = library.Selection.pointer(library.texts(names), len(names), not glob)
            self._finish(library.delete, selection, library.job_options(None, timeout))

    def load(
        self,
        path: Path,
        *,
        prefix: str | None = None,
        only: str | Iterable[str] | None = None,
        place: Mapping[str, str] | None = None,
        dtype: str | None = None,
        group: str | None = None,
        timeout: float | None = None,
    ) -> JobInfo:
        """Has the agents read a checkpoint. `only` has globs; `place` maps globs to placements."""
        patterns = library.texts([only] if isinstance(only, str) else only or [])
        if only is not None and not patterns:
            raise InvalidError("only= names no tensor; leave it out to load them all")
        place = place or {}
        load = library.LoadOptions.pointer(
            prefix=library.optional_text(prefix),
            only=patterns,
            only_count=len(patterns),
            place_patterns=library.texts(place.keys()),
            placements=library.texts(place.values()),
            place_count=len(place),
            dtype=library.optional_text(dtype),
        )
        options = library.job_options(group, timeout)
        return self._finish(library.load, library.path(path), load, options).info()

    def save(
        self,
        path: Path,
        *patterns: str,
        max_file_size: int | None = None,
        timeout: float | None = None,
    ) -> JobInfo:
        """Has the agents write the tensors that match, or with no pattern every stored one."""
        limit = 0
        if max_file_size is not None:
            limit = library.integer(max_file_size, "max_file_size", 1, 2**63 - 1)
        save = library.SaveOptions.pointer(library.texts(patterns), len(patterns), limit)
        options = library.job_options(None, timeout)
        return self._finish(library.save, library.path(path), save, options).info()

    def status(self) -> ClusterInfo:
        return self._ask(ClusterInfo, library.cluster_show)

    def tensor(self, name: str) -> TensorInfo:
        return self._ask(TensorInfo, library.tensor_show, library.text(name))

    def tensors(self, *patterns: str) -> tuple[TensorInfo, ...]:
        """Lists the tensors that match, or all of them, in order of name."""
        selection = library.Selection.pointer(library.texts(patterns), len(patterns))
        return self._ask(TensorList, library.tensors, selection).tensors

    def jobs(self) -> tuple[JobInfo, ...]:
        """Lists every client's recent jobs, oldest first."""
        return self._ask(JobList, library.jobs).jobs

    def trace(self, job: int) -> TraceInfo:
        """Fetches the timeline of a recent job that succeeded. Perfetto opens its `json`."""
        return self._ask(
            TraceInfo, library.job_trace, library.integer(job, "the job", 1, 2**63 - 1)
        )

    def groups(self) -> tuple[GroupInfo, ...]:
        return self.status().groups

    def create_group(
        self,
        name: str,
        ranks: Iterable[int] | None = None,
        *,
        size: int | None = None,
        mesh: Iterable[int] = (),
    ) -> GroupInfo:
        """Makes a group of these ranks, in this order, or of `size` ranks that the daemon picks."""
        if (ranks is None) == (size is None):
            raise InvalidError("a group needs either ranks or size=")
        members = None if ranks is None else library.integers(ranks, "a rank")
        count = library.integer(size or 0, "the size") if members is None else len(members)
        axes = library.integers(mesh, "an axis of the mesh")
        options = library.GroupOptions.pointer(members, count, axes, len(axes))
        return self._ask(GroupInfo, library.group_create, library.text(name), options)

    def delete_group(self, name: str) -> None:
        connection = self._connection
        with connection.turn():
            connection.require_open()
            connection.check(library.group_delete(connection.handle, library.text(name)))

    def _finish(self, call: Any, *arguments: Any, framework: Framework | None = None) -> Job:
        """Starts a job, and gives it once it has succeeded."""
        connection = self._connection
        with Job(connection, allocator(framework or self._framework)) as job:
            with connection.turn():
                connection.require_open()
                job._start(call, connection.handle, *arguments)
            job.wait()
        return job

    def _ask(self, info: type[Info], call: Any, *arguments: Any) -> Info:
        connection = self._connection
        with connection.turn():
            connection.require_open()
            return connection.ask(info, call, connection.handle, *arguments)


def connect(
    endpoint: str | None = None,
    *,
    keys: Path | None = None,
    insecure: bool = False,
    timeout: float | None = None,
    reconnect: float | None = None,
    framework: Framework = "numpy",
) -> Client:
    """Connects to `endpoint`, else to $TSHARD_DAEMON, else to the system socket.

    TCP needs `keys`, a folder from `tshardctl keygen`, or `insecure`. `timeout` (30 s) limits an
    answer that waits on no job, and `reconnect` (3 s) the attempts after a connection is lost.
    `framework` says whether results are NumPy's arrays or PyTorch's tensors.
    """
    allocator(framework)
    connection = Connection(
        endpoint=library.optional_text(endpoint),
        keys=None if keys is None else library.path(keys),
        insecure=insecure,
        timeout_ms=library.milliseconds(timeout),
        reconnect_ms=library.milliseconds(reconnect),
    )
    return Client(connection, endpoint, framework)
