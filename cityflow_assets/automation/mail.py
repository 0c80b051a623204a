"""Sends a plain-text mail through the user's SMTP server."""

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from textwrap import shorten

from cityflow_assets.errors import Transient
from cityflow_assets.log import log
from cityflow_assets.settings.automation import Mail

TIMEOUT_SECONDS = 10
TLS_PORT = 465
FIRST_FINAL_CODE = 500
LONGEST_SUBJECT = 160


class Refused(Transient):
    """The server answered, but refused the login, the sender or the recipients."""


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
            smtplib.SMTP_SSL(mail.host, mail.port, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context())
            if security == "tls"
            else smtplib.SMTP(mail.host, mail.port, timeout=TIMEOUT_SECONDS)
        ) as server:
            if security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if mail.user:
                server.login(mail.user, mail.password.get_secret_value() if mail.password else "")
            server.send_message(message, sender, list(mail.to))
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
