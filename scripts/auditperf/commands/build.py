"""Build one step, and print the directory that holds its image."""

from auditperf.commands.options import BuildRequest, option, profile_option, step_option
from auditperf.kernel import kconfig
from auditperf.series import catalog


class Request(BuildRequest):
    step: str = step_option()
    profile: str = profile_option("bench", list(kconfig.PROFILES))
    refresh: bool = option(False, help="first fetch the base's current point release")


def run(request: Request) -> int:
    step = catalog.step(request.base, request.step)
    builder = request.builder(refresh=request.refresh)
    print(builder.build(step, kconfig.PROFILES[request.profile]).path)
    return 0
