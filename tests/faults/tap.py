"""A TLS relay in front of one server, which can be cut and shows what it passes on."""

import asyncio
import contextlib
import ssl
import threading

from neutron_ovn_migration.ovsdb.remotes import tls_context


class Taps:
    def __init__(self, tls):
        self._server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._server.load_cert_chain(tls.certificate, tls.private_key)
        self._client = tls_context(tls)
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._cut, self._open, self._listeners = set(), {}, []

    def add(self, group, remote, passed):
        """Returns the remote to give out. `passed` gets what the client is sent."""

        async def serve(reader, writer):
            ends = [writer]
            self._open.setdefault(group, set()).add(writer)
            with contextlib.suppress(OSError):
                if group not in self._cut:
                    port = int(remote.rpartition(":")[2])
                    upstream = asyncio.open_connection(
                        "127.0.0.1", port, ssl=self._client
                    )
                    answers, requests = await upstream
                    ends.append(requests)
                    await asyncio.gather(
                        pump(reader, requests, lambda _: None),
                        pump(answers, writer, passed),
                    )
            self._open[group].discard(writer)
            for end in ends:
                end.transport.abort()

        async def pump(reader, writer, note):
            tail = b""
            try:
                while (data := await reader.read(1 << 16)) and not writer.is_closing():
                    writer.write(data)
                    await writer.drain()
                    note(tail + data)
                    tail = data[-64:]
            finally:
                writer.transport.abort()

        listening = asyncio.start_server(serve, "127.0.0.1", 0, ssl=self._server)
        server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self._listeners.append(server)
        return f"ssl:127.0.0.1:{server.sockets[0].getsockname()[1]}"

    @contextlib.contextmanager
    def cut(self, group):
        self._cut.add(group)
        for writer in list(self._open.get(group, ())):
            self._loop.call_soon_threadsafe(writer.transport.abort)
        try:
            yield
        finally:
            self._cut.discard(group)

    def close(self):
        async def wind_down():
            for server in self._listeners:
                server.close()
            for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
