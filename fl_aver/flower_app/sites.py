"""A real study on a stock SuperLink: the ServerApp is its coordinator, and each SuperNode a site with its own data."""

import shlex
import time
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from fl_aver.deploy import coordinator
from fl_aver.deploy.rules import site_rules, site_settings
from fl_aver.deploy.site_app import opened_site, site_app
from fl_aver.deploy.study_grid import StudyGrid
from fl_aver.errors import UserError, describe_failure
from fl_aver.federation.flower.records import fields_of, pack
from fl_aver.federation.flower.transport import error_reply, is_absent
from fl_aver.progress import console
from fl_aver.results.run import Run
from fl_aver.study.config import Study

_WHICH_SITE = "query.site"
_POLL_SECONDS = 0.5


def lead(grid: Grid, study: Study, sites: Sequence[str]) -> Run:
    carrier = _SuperLinkCarrier(grid, _nodes_of(grid, sites, study))
    (folder := study.cache_dir.expanduser() / "flower-app").mkdir(parents=True, exist_ok=True)
    return coordinator.lead(StudyGrid(carrier, sites, folder), study)


def answer(message: Message, context: Context) -> Message:
    """A site is what its own `--node-config` says. The app's settings reach it only as terms, which it checks."""
    config = {key: str(value) for key, value in context.node_config.items()}
    name, folder = config.get("site", ""), Path(config.get("folder", "site"))
    if message.metadata.message_type == _WHICH_SITE:
        return Message(pack({"site": name}), reply_to=message)
    try:
        if "data" not in config:
            raise UserError('This SuperNode has no recordings. Add data="FOLDER" to its --node-config.')
        own = site_settings(name, Path(config["data"]), shlex.split(config.get("settings", "")), folder)
        with opened_site(name, own, site_rules(folder), folder) as site:
            return site_app(site, folder / "sent.jsonl", dismiss=lambda: None, state=context.state)(message)
    except Exception as error:
        # Flower would send the error's text, which may name a file or a speaker.
        console.print(f"Error: {describe_failure(error) or repr(error)}")
        return error_reply(message, "It could not start. The reason is in the output of its SuperNode.")


def _nodes_of(grid: Grid, sites: Sequence[str], study: Study) -> dict[str, int]:
    """Asks each SuperNode which site it is, until all sites are there."""
    nodes: dict[str, int] = {}
    asked: set[int] = set()
    deadline = time.monotonic() + study.federation.patience
    while missing := [site for site in sites if site not in nodes]:
        new = set(grid.get_node_ids()) - asked
        if not new and time.monotonic() >= deadline:
            raise UserError(
                f"No SuperNode is site {', '.join(missing)} after federation.patience={study.federation.patience:g} "
                'seconds. Start each with --node-config \'site="NAME" data="FOLDER"\'.'
            )
        asked |= new
        questions = [Message(pack({}), node, _WHICH_SITE) for node in new]
        for reply in grid.send_and_receive(questions, timeout=study.federation.timeout) if new else ():
            if reply.has_content() and (site := fields_of(reply)["site"]) in sites:
                if site in nodes:
                    raise UserError(f"Two SuperNodes say that they are site {site}. Stop one of them.")
                nodes[site] = reply.metadata.src_node_id
        time.sleep(_POLL_SECONDS)
    return nodes


class _SuperLinkCarrier:
    """Carries the coordinator's messages, in place of our own server."""

    def __init__(self, grid: Grid, nodes: dict[str, int]) -> None:
        self._grid, self._nodes = grid, nodes
        self._using_grid = Lock()

    def is_revoked(self, site: str) -> bool:
        return False

    def is_connected(self, site: str) -> bool:
        """The SuperLink answers for a node that has gone."""
        return True

    def post(self, site: str, message: Message) -> Future[Message]:
        reply: Future[Message] = Future()
        with self._using_grid:
            addressed = Message(RecordDict(dict(message.content)), self._nodes[site], message.metadata.message_type)
            ids = list(filter(None, self._grid.push_messages([addressed])))
        Thread(target=self._await, args=(ids, message, reply), daemon=True).start()
        return reply

    def _await(self, ids: list[str], message: Message, reply: Future[Message]) -> None:
        # The coordinator may stop waiting at any time.
        with suppress(InvalidStateError):
            try:
                reply.set_result(self._reply(ids, message, reply))
            except Exception as error:
                reply.set_exception(error)

    def _reply(self, ids: list[str], message: Message, reply: Future[Message]) -> Message:
        while ids and not reply.cancelled():
            time.sleep(_POLL_SECONDS)
            with self._using_grid:
                arrived = list(self._grid.pull_messages(ids))
            for found in arrived:
                if found.has_error():
                    return error_reply(message, str(found.error.reason), absent=is_absent(found))
                return Message(found.content, reply_to=message)
        return error_reply(message, "it is not connected", absent=True)
