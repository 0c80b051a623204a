"""Sends a plain-text mail through the user's SMTP server."""

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from textwrap import shorten

from cityflow_assets.core.errors import Transient
from cityflow_assets.core.log import log
from cityflow_assets.core.settings.automation import Mail

TIMEOUT_SECONDS = 10
ANSWER_SECONDS = 25
"""For the answer to the message itself, which a server may scan first. A sensor's tick must end within a minute."""
SEND_THE_MESSAGE = 354
TLS_PORT = 465
FIRST_FINAL_CODE = 500
LONGEST_SUBJECT = 160


class Refused(Transient):
    """The server answered, but refused the login, the sender or the recipients."""


class _Server(smtplib.SMTP):
    """A server that has the whole message and is slow to say so will deliver it, so it must not be sent again."""

    has_message = False

    def getreply(self) -> tuple[int, bytes]:
        if not self.has_message:
            code, text = super().getreply()
            self.has_message = code == SEND_THE_MESSAGE
            return code, text
        assert self.sock
        self.has_message = False
        self.sock.settimeout(ANSWER_SECONDS)
        try:
            return super().getreply()
        except smtplib.SMTPServerDisconnected as error:
            if not isinstance(error.__context__, TimeoutError):
                raise
            log.warning("The mail server took a mail but did not confirm it in time. It is not sent again.")
            return 250, b""


class _TlsServer(_Server, smtplib.SMTP_SSL):
    pass


def send(mail: Mail, subject: str, body: str) -> None:
    assert mail.host
    sender = mail.sender or mail.to[0]
    message = EmailMessage()
    # One line, and no encoded words, which the library would decode into line breaks.
    message["Subject"] = shorten(f"[CityFlow] {subject}".replace("=?", "= ?"), LONGEST_SUBJECT)
    message["From"], message["To"] = sender, ", ".join(mail.to)
    message["Date"], message["Message-ID"] = formatdate(usegmt=True), make_msgid(domain=sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(body.encode(errors="replace").decode(), cte="quoted-printable")
    security = mail.security or ("tls" if mail.port == TLS_PORT else "starttls" if mail.user else "none")
    try:
        with (
            _TlsServer(mail.host, mail.port, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context())
            if security == "tls"
            else _Server(mail.host, mail.port, timeout=TIMEOUT_SECONDS)
        ) as server:
            if security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if mail.user:
                server.login(mail.user, mail.password.get_secret_value() if mail.password else "")
            for recipient, (code, _) in server.send_message(message, sender, list(mail.to)).items():
                log.warning("The mail server refused %s with code %d; the others got %r.", recipient, code, subject)
    except UnicodeError:  # Its text would quote part of the password.
        raise Transient("Mail cannot be sent: the host, user and password must be ASCII.") from None
    except OSError as error:
        if isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= FIRST_FINAL_CODE:
            # The server rejected this message for good. Retrying it would block all later mail.
            log.warning("The mail server rejected %r: %s", subject, error)
            return
        answered = isinstance(error, smtplib.SMTPResponseException | smtplib.SMTPRecipientsRefused)
        kind = Refused if answered else Transient
        raise kind(f"Mail cannot be sent through {mail.host}:{mail.port}: {error}") from None
