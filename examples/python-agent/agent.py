"""An agent with no SDK and no key. urllib finds the gateway in the proxy variables that `metegate run` sets."""

import json
import os
import sys
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen


class Refused(Exception):
    """The gateway said no. An origin's own errors stay HTTPError."""


def get(url, headers=None):
    while True:
        try:
            with urlopen(Request(url, headers=headers or {})) as reply:
                return reply.read().decode()
        except HTTPError as error:
            if "Metegate-Refusal" not in error.headers:
                raise
            refusal = json.load(error)
            # Only what waiting cures is worth another try.
            if refusal["next"] != "wait":
                raise Refused(refusal["code"]) from None
            time.sleep(int(error.headers["Retry-After"]))


def forecasts_left():
    token = {"Authorization": f"Bearer {os.environ['METEGATE_TOKEN']}"}
    budget = json.loads(get(f"{os.environ['METEGATE_URL']}/v1/grant", token))
    return budget["allowances"]["forecasts"]["remaining"]["calls"]


weather = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:9420"
print("The key is", os.environ.get("WEATHER_KEY", "not here"))
print("Forecasts left:", forecasts_left())
for city in get(f"{weather}/cities").split():
    try:
        print(city, get(f"{weather}/api/forecast/{city}"))
    except Refused as refusal:
        print(f"Stopping at {city}: {refusal}")
        break
