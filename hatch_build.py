"""Leaves pygraphviz out of the dependencies where it has no wheel. modelviz then draws with the system's `dot`.

An environment marker can't say this, because none tells Alpine's C library from that of other Linux systems.
"""

import re

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags

WHEELS = re.compile(r"manylinux_2_28_(x86_64|aarch64)|macosx_11_0_(arm64|x86_64)|win_amd64")
"""The platforms for which pygraphviz publishes wheels, with Graphviz inside."""


class Dependencies(MetadataHookInterface):
    def update(self, metadata):
        has_wheel = any(map(WHEELS.fullmatch, platform_tags()))
        metadata["dependencies"] = [
            *self.config["dependencies"],
            *(self.config["where-there-is-a-wheel"] if has_wheel else ()),
        ]
