"""`fl-aver server ...` and `fl-aver client ...`. Each command imports what it needs when it runs."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

server = typer.Typer(help="Coordinate a real federation.", no_args_is_help=True, rich_markup_mode=None)
client = typer.Typer(help="Take part in a real federation as a site.", no_args_is_help=True, rich_markup_mode=None)

FEDERATION, SITE = Path("federation"), Path("site")
Folder = Annotated[Path, typer.Option(help="The federation's folder, which holds its keys.")]
Name = Annotated[str, typer.Argument(help="The site's name.")]


@server.command()
def init(
    address: Annotated[str, typer.Argument(help="HOST[:PORT] at which sites reach this machine.")],
    folder: Folder = FEDERATION,
) -> None:
    """Create a federation, with its certificate."""
    from fl_aver.federation.transport.registry import Registry

    print(f"Created {folder} for {Registry.create(folder, address).address}. Next: fl-aver server invite NAME")


@server.command()
def invite(
    site: Name,
    out: Annotated[Path | None, typer.Option(help="Default: NAME.invitation.json")] = None,
    folder: Folder = FEDERATION,
) -> None:
    """Write the file that lets one site in."""
    from fl_aver.federation.transport.credentials import fingerprint
    from fl_aver.federation.transport.registry import Registry

    out = out or Path(f"{site}.invitation.json")
    invitation = Registry(folder).invite(site, out)
    print(f"Wrote {out}. It holds the site's key: send it privately, then delete your copy.")
    print(f"The site runs: fl-aver client join {shlex.quote(out.name)} DATA_FOLDER")
    print(f"Coordinator's fingerprint: {fingerprint(invitation.certificate)}")


@server.command()
def revoke(site: Name, folder: Folder = FEDERATION) -> None:
    """Shut a site out, from a running study too."""
    from fl_aver.federation.transport.registry import Registry

    Registry(folder).revoke(site)
    print(f"Revoked {site}.")


@server.command()
def status(
    folder: Folder = FEDERATION, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show who is connected and which round is running."""
    from fl_aver.deploy.status import read_status
    from fl_aver.federation.transport.registry import Registry

    registry, running = Registry(folder), read_status(folder)
    sites = {name: running.sites.get(name, "invited") if running else "invited" for name in registry.sites()}
    activity, number = (running.activity, running.round) if running else (None, None)
    if as_json:
        print(json.dumps({"address": registry.address, "activity": activity, "round": number, "sites": sites}))
    else:
        print(f"{registry.address}: {activity or 'no study is running, so the port is closed'}")
        for name, state in sites.items():
            print(f"  {name:{max(map(len, sites))}}  {state}")


@server.command()
def run(
    overrides: Annotated[list[str] | None, typer.Argument(help="Settings, as in experiment=best.")] = None,
    site: Annotated[list[str] | None, typer.Option(help="Take only this site; repeat it for more.")] = None,
    listen: Annotated[str | None, typer.Option(help="HOST[:PORT] to bind, if not the federation's address.")] = None,
    folder: Folder = FEDERATION,
) -> None:
    """Run a study with the sites, or go on with one that was stopped."""
    from fl_aver.deploy.status import sole_use
    from fl_aver.deploy.terms import for_sites
    from fl_aver.federation.transport.credentials import split_address
    from fl_aver.federation.transport.registry import Registry
    from fl_aver.overrides import load_study

    registry = Registry(folder)
    sites = registry.chosen(site or [])
    study = for_sites(load_study(overrides or []), sites, overrides or [])
    host, port = split_address(listen or registry.address, default_port=split_address(registry.address)[1])
    with sole_use(folder, f"A study is running in {folder} already. See: fl-aver server status"):
        from fl_aver.api import REPORT
        from fl_aver.deploy.coordinator import coordinate
        from fl_aver.federation.transport.server import listen as listen_at
        from fl_aver.results.console import print_run

        with listen_at(host, port) as listener:
            finished = coordinate(registry, listener, study, sites)
    print_run(finished)
    print(f"Report: {finished.folder / REPORT}")


@client.command()
def join(
    invitation: Annotated[Path, typer.Argument(help="The file from the coordinator.")],
    data: Annotated[Path, typer.Argument(help="A folder of recordings, a table, or a YAML file of sites.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="This site's settings, as in dataset=ravdess.")] = None,
    rules: Annotated[Path | None, typer.Option(help="The site's rules. Default: site.yaml in --folder.")] = None,
    folder: Annotated[Path, typer.Option(help="Where the site keeps its state and results.")] = SITE,
    stay: Annotated[bool, typer.Option("--stay", help="After a study, wait for the next.")] = False,
) -> None:
    """Join a federation, and take part in its study."""
    from fl_aver.corpus.selection import select
    from fl_aver.deploy.rules import site_rules, site_settings
    from fl_aver.federation.transport.credentials import Invitation, fingerprint

    invited = Invitation.read(invitation)
    if invitation.stat().st_mode & 0o077:
        invitation.chmod(0o600)
    own_rules, own = site_rules(folder, rules), site_settings(invited.site, data, overrides or [], folder)
    print(f"{len(select(own.dataset).utterances)} takes in {data}.")
    print(f"Coordinator's fingerprint: {fingerprint(invited.certificate)}", flush=True)

    from fl_aver.deploy import site_app

    site_app.join(invited, own, own_rules, folder, stay)
