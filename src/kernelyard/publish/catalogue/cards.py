"""One published file, for people: its size, promise, evidence and audit."""

from collections import Counter
from collections.abc import Iterator

from kernelyard.plumbing import sizes
from kernelyard.publish.catalogue.markup import Html, tag
from kernelyard.publish.ledger import Ledger, ManifestSummary, Shown, SiteFile

_FINDINGS_SHOWN = 10


def card(ledger: Ledger, entry: SiteFile) -> Html:
    facts = (tag("dt", name) + tag("dd", *content) for name, content in _facts(ledger, entry))
    link = tag("a", entry.file_name, href=ledger.url(ledger.place(entry)))
    return tag("article", tag("h4", link), tag("dl", *map(Html, facts)))


def badge(text: str, tone: str) -> Html:
    return tag("span", text, class_=f"badge {tone}")


def evidence_badge(shown: Shown) -> Html:
    if shown.depth == "unrun":
        return badge("never run", "none")
    if shown.environment != "real":
        return badge(f"{shown.depth}, {shown.environment}", "weak")
    return badge(shown.depth, "good" if shown.depth == "computed" else "fair")


def _facts(ledger: Ledger, entry: SiteFile) -> Iterator[tuple[str, list[str]]]:
    if entry.yanked:
        yield "Yanked", [badge("yanked", "bad"), " ", entry.yanked]
    if entry.failures:
        yield "Failed", [tag("p", badge("failed", "bad"), f" on {each}") for each in entry.failures]
    yield "Size", [f"{sizes.human(entry.size)}, published {entry.published[:10]}"]
    if entry.promise:
        yield "Promise", [tag("p", line) for line in _promise(entry.promise, entry.requires)]
        yield "Evidence", [_evidence(each) for each in entry.evidence]
    elif not entry.waiver:
        yield "Evidence", ["Its code ran in its targets' smoke tests."]
    if entry.waiver:
        yield "Waiver", [badge("waived", "weak"), " ", entry.waiver]
    if entry.abi_break:
        yield "ABI break", [entry.abi_break]
    yield "Audit", [*_audit(entry), tag("a", "Full report and receipts", href=entry.report)]
    if entry.sources:
        links = (tag("a", n, href=ledger.url(ledger.source_place(n))) for n in entry.sources)
        is_repackaged = entry.promise and entry.promise.repackaged
        yield "Made from" if is_repackaged else "Source", [tag("p", link) for link in links]
    if entry.debug_sha256:
        yield "Debug symbols", [tag("a", "zip", href=ledger.url(ledger.debug_place(entry)))]
    yield "sha256", [tag("code", entry.sha256)]


def _promise(promise: ManifestSummary, requires: list[str]) -> Iterator[str]:
    yield promise.platform + (f", glibc {promise.glibc} or later" if promise.glibc else "")
    if promise.cuda:
        yield f"A driver for CUDA {promise.cuda.partition('.')[0]}"
    lists = {
        "CPU levels": [each.cpu_level for each in promise.binaries if each.cpu_level],
        "Device code": [device for each in promise.binaries for device in each.device_code],
        "At least": [f"{name} {version}" for name, version in promise.host_requires.items()],
        "From your machine": promise.external,
        "Depends on": requires,
    }
    yield from (f"{name}: {', '.join(dict.fromkeys(v))}" for name, v in lists.items() if v)


def _evidence(shown: Shown) -> Html:
    where = tag("small", f" on {shown.host}") if shown.host else None
    return tag("p", evidence_badge(shown), " ", tag("code", shown.file), where)


def _audit(entry: SiteFile) -> list[Html]:
    if not entry.findings:
        return [tag("p", badge("clean", "good"))]
    counts = Counter(each.severity for each in entry.findings)
    summary = ", ".join(f"{count} {severity}" for severity, count in sorted(counts.items()))
    items = (
        tag("li", tag("code", each.rule), f" ({each.severity}) {each.message}")
        for each in entry.findings[:_FINDINGS_SHOWN]
    )
    return [tag("details", tag("summary", f"No errors; findings: {summary}"), tag("ul", *items))]
