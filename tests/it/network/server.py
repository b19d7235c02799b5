"""Serves a data file and a wheel over HTTP and HTTPS. Takes a new folder, and a path for the certificate."""

import os
import ssl
import subprocess
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

folder, certificate = sys.argv[1:]
os.mkdir(folder)
os.chdir(folder)
Path("data.txt").write_text("served")
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "WORD = 'served'")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "")

new_key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem"]
names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
subprocess.run(["openssl", "req", "-x509", *new_key, *names, "-out", certificate], check=True)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, "key.pem")

plain, secure = (ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) for _ in range(2))
secure.socket = context.wrap_socket(secure.socket, server_side=True)
threading.Thread(target=plain.serve_forever, daemon=True).start()
print(plain.server_port, secure.server_port, "ready", flush=True)
secure.serve_forever()
