"""A real SMTP server on loopback."""

from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from support.waiting import free_port


def mail_url(port, to="ops@example.org"):
    return f"mailto://127.0.0.1:{port}?from=gateway@example.org&to={to}"


def text_of(mail):
    return mail.get_body(("plain",)).get_content().replace("\r\n", "\n")


@contextmanager
def mail_server(port=None, **options):
    """Gives its port, and a list that grows with the mails. It knows no address with "nobody"."""
    mails = []

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if "nobody" in address:
                return "550 no such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            mails.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    server = Controller(Handler(), "127.0.0.1", port or free_port(), **options)
    server.start()
    try:
        yield server.port, mails
    finally:
        server.stop()
