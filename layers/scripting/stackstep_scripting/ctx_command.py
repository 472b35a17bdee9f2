"""The `ctx` command. A script may call it hundreds of times, so it imports next to nothing."""

import _socket
import os
import sys


def main() -> int:
    port, _, secret = os.environ.get("CTX_SOCKET_URL", "").partition("/")
    connection, answer = _socket.socket(), b""
    try:
        connection.connect(("127.0.0.1", int(port)))
        connection.sendall(b"\0".join(map(os.fsencode, [secret, *sys.argv[1:]])))
        connection.shutdown(_socket.SHUT_WR)
        while piece := connection.recv(1 << 16):
            answer += piece
    except (OSError, ValueError):
        answer = b""
    answer = answer or b"\1ctx: no operation is running here.\n"
    (sys.stderr if answer[0] else sys.stdout).buffer.write(answer[1:])
    return answer[0]


if __name__ == "__main__":
    sys.exit(main())
