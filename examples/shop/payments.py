"""A flaky payment service on loopback. Usage: payments.py LEDGER

It prints its URL, and adds `order,cents` to the file LEDGER for each charge and refund.
"""

import json
import sys
from collections import Counter
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from typing import TextIO


class Bank:
    def __init__(self, ledger: TextIO) -> None:
        self.ledger = ledger
        self.calls: Counter[int] = Counter()
        self.balances: Counter[int] = Counter()
        self.keys: set[str] = set()
        self.voided: set[int] = set()

    def capture(self, order: int, cents: int, idempotency_key: str) -> HTTPStatus:
        """The order's number decides what goes wrong."""
        self.calls[order] += 1
        if order % 25 == 11 or order in self.voided:
            return HTTPStatus.PAYMENT_REQUIRED
        if order % 10 == 3 and self.calls[order] <= 4:
            return HTTPStatus.SERVICE_UNAVAILABLE
        if idempotency_key not in self.keys:
            self.keys.add(idempotency_key)
            self.book(order, cents)
        # The money is taken, and the answer lost: once, or every time.
        if (order % 10 == 7 and self.calls[order] == 1) or order % 100 == 42:
            return HTTPStatus.GATEWAY_TIMEOUT
        return HTTPStatus.OK

    def void(self, order: int) -> HTTPStatus:
        """Refunds the order, and declines a capture that is still on its way."""
        self.voided.add(order)
        if self.balances[order]:
            self.book(order, -self.balances[order])
        return HTTPStatus.OK

    def book(self, order: int, cents: int) -> None:
        self.balances[order] += cents
        print(f"{order},{cents}", file=self.ledger, flush=True)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, bank: Bank) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.bank = bank
        self.lock = Lock()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status = self.answer(body)
        self.send_response_only(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def answer(self, body: bytes) -> HTTPStatus:
        match self.path.split("/"):
            case ["", "orders", order, "capture"]:
                cents = json.loads(body)["amountCents"]
                return self.server.bank.capture(int(order), cents, self.headers["Idempotency-Key"])
            case ["", "orders", order, "void"]:
                return self.server.bank.void(int(order))
            case _:
                return HTTPStatus.NOT_FOUND


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a") as file, Server(Bank(file)) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
