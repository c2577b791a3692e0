"""Readers for the sources of the pretraining corpus.

A reader takes the content of one file and yields its texts, without labels.
"""

import csv
import gzip
import html
import io
import json
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator

Reader = Callable[[bytes], Iterable[str]]

RECEPTION = re.compile(r"(?i)reception|reviews|critical (re|ac|an|ap)|critics")
OPINION = re.compile(r"(?i)review|critic|prais|acclaim|panned|stars|wrote|called|\bfelt\b")
EVENT = re.compile(r"(?:On|In) (?:\d\d? )?[A-Z][a-z]+ (?:\d\d?, )?20[012]\d\b")
ARTS = re.compile(r"\b(?:movie|film|director|actor|actress|novel|album|review|critic|plot)s?\b")
WORK = re.compile(r"\b(film|movie|album|song|game|novel|book|series|sitcom|musical|play|band)\b")
VERDICT = re.compile(
    r"\b(?:[Rr]eview(?:s|ers?|ed|ing)|[Cc]ritics?|praised|panned|lauded|hailed|disliked|"
    r"complimented|lamented|disappoint\w+|out of (?:four|five|ten)|stars out of)\b"
)
BUSINESS_SPORT_TECH = re.compile(
    r"(?i)\b(?:compan(?:y|ies)|shares|stocks?|markets?|profits?|banks?|econom\w+|prices?|billion|"
    r"cup|league|champion\w*|match|season|tournament|olympics?|coach|football|cricket|prix|"
    r"software|internet|computers?|google|microsoft|apple|nasa|scientists|researchers|online)\b"
)
# WikiExtractor drops the words of links to other wikis, which leaves a gap in the sentence.
GAP = re.compile(
    r" [,.;:)]|  | 's\b|^[ ,']|\"\"|\b(?:[Tt]he|an?) (?:of|in|on|and|to|at|for|was|is|has|said)\s|"
    r"\b(?:of|at|from|by|with) (?:of|in|on|and|at|was|is|has|said)\s"
)


def decode(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")


def detokenize(text: str) -> str:
    """Remove the spaces that a tokenizer put around punctuation."""
    text = text.replace("-lrb-", "(").replace("-rrb-", ")")
    text = re.sub(r"`` ?| ?''", '"', text)
    return re.sub(r" (?=[,.;:?!)%]|'s\b|n't\b)|(?<=[($]) ", "", text)


def rows(content: bytes, delimiter: str = ",") -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(decode(content), newline=""), delimiter=delimiter, restval="")


def unzip(content: bytes, paths: str) -> Iterator[bytes]:
    archive = zipfile.ZipFile(io.BytesIO(content))
    return (archive.read(name) for name in archive.namelist() if re.fullmatch(paths, name))


def lines(content: bytes) -> list[str]:
    return decode(content).splitlines()


def column(index: int) -> Reader:
    """Return a reader of one column of a tab-separated file that has no quoting."""
    return lambda content: (
        detokenize(cells[index])
        for line in lines(content)
        if len(cells := line.split("\t")) > index
    )


def field(name: str) -> Reader:
    """Return a reader of every string with this key, at any depth of a JSON or JSONL file."""
    pattern = re.compile(rf'"{name}": ?("(?:[^"\\]+|\\.)*+")')
    return lambda content: map(json.loads, pattern.findall(decode(content)))


def articles(content: bytes) -> Iterator[list[str]]:
    """Yield the lines of each article in WikiExtractor's output, without its title."""
    for document in decode(content).split("</doc>")[:-1]:
        article = list(filter(None, document.split("\n")))
        if len(article) > 2 and not article[1].startswith("List") and "refer to" not in article[2]:
            yield article[2:]


def is_heading(line: str) -> bool:
    return len(line) < 60


def is_paragraph(line: str) -> bool:
    return not is_heading(line) and line.rstrip().endswith((".", '"'))


def wiki_leads(content: bytes) -> Iterator[str]:
    for article in articles(content):
        yield " ".join(filter(is_paragraph, article[:2]))


def wiki_bodies(content: bytes) -> Iterator[str]:
    """Yield one paragraph from the middle of each article."""
    for article in articles(content):
        if paragraphs := list(filter(is_paragraph, article[2:])):
            yield paragraphs[len(paragraphs) // 2]


def wiki_reception(content: bytes) -> Iterator[str]:
    """Yield what critics said of films, albums, games and books."""
    for article in articles(content):
        if WORK.search(article[0][:300]):
            inside = False
            for line in article:
                if is_heading(line):
                    inside = bool(RECEPTION.search(line))
                elif is_paragraph(line) and (
                    OPINION.search(line) if inside else " review" in line and '"' in line
                ):
                    yield line


def wiki_verdicts(content: bytes) -> Iterator[str]:
    """Yield the paragraphs that quote a judgement of a work, which `wiki_reception` leaves."""
    reception = set(wiki_reception(content))
    for article in articles(content):
        for line in article:
            quotes = line.count('"') > 1 and is_paragraph(line) and line not in reception
            if quotes and WORK.search(line) and VERDICT.search(line):
                yield line


def wiki_opinions(content: bytes) -> list[str]:
    return [*wiki_reception(content), *wiki_verdicts(content)]


def wiki_events(content: bytes) -> Iterator[str]:
    """Yield the paragraphs that open with a recent date, which read much like news reports."""
    for article in articles(content):
        yield from [line for line in article if EVENT.match(line) and is_paragraph(line)][:3]


def trivia(content: bytes) -> list[str]:
    return re.findall(r"(?m)^#Q (.{,200}\?)\s*$", decode(content))


def rewritten_titles(content: bytes) -> Iterator[str]:
    return (row["well formed"] for row in rows(content, "\t") if row["category"] != "cooking")


def stack_titles(content: bytes) -> Iterator[str]:
    return (row["title"] for table in unzip(content, r"\w+\.csv") for row in rows(table))


def html_paragraphs(page: str) -> str:
    paragraphs = " ".join(re.findall(r"(?s)<p>(.*?)</p>", page))
    return html.unescape(re.sub(r"<[^>]*>", "", paragraphs))


def stack_posts(content: bytes) -> Iterator[str]:
    for table in unzip(content, r"\w+\.csv"):
        for row in rows(table):
            yield re.sub(r"\$[^$]*\$", "{}", html_paragraphs(row["content"]))


def stack_dump(content: bytes) -> Iterator[str]:
    for value in re.findall(r' (?:Title|Body)="([^"]*)"', decode(content)):
        text = html.unescape(value)
        yield html_paragraphs(text) if "<" in text else text


def travel_titles(content: bytes) -> Iterator[str]:
    return (row["Title"] for row in rows(gzip.decompress(content)))


def complaints(content: bytes) -> Iterator[str]:
    """Yield each narrative. Sentences with a redaction are dropped later, as markup."""
    for row in rows(content):
        text = next(row[name] for name in row if name.lower().endswith("narrative"))
        yield detokenize(re.sub(r"\{(\$[\d.,]+)\}", r"\1", text)).replace(".00", "")


def wikinews(content: bytes) -> Iterator[str]:
    for row in rows(content):
        yield row["title"]
        yield " ".join(filter(is_paragraph, row["text"].splitlines()))


def wikinews_leads(topical: bool) -> Reader:
    """Return a reader of headlines and leads: on business, sport and technology, or the rest."""

    def read(content: bytes) -> Iterator[str]:
        for article in map(json.loads, content.splitlines()):
            paragraphs = filter(is_paragraph, article["text"].splitlines()[:4])
            lead = " ".join(text for text in paragraphs if not GAP.search(text))
            if lead and (len(BUSINESS_SPORT_TECH.findall(lead)) > 1) == topical:
                yield article["title"]
                yield lead

    return read


def oanc(content: bytes) -> Iterator[str]:
    """Yield the running text of an article, without its headings."""
    paragraphs = re.split(r"\n\s*\n", decode(content))
    yield " ".join(filter(is_paragraph, map(str.strip, paragraphs))).replace("--", " - ")


def is_about_arts(article: str) -> bool:
    return len(ARTS.findall(article)) > 0.006 * len(article.split())


def slate_news(content: bytes) -> Iterator[str]:
    return (article for article in oanc(content) if not is_about_arts(article))


def slate_reviews(content: bytes) -> Iterator[str]:
    return filter(is_about_arts, oanc(content))


def cebab(content: bytes) -> Iterator[str]:
    for part in unzip(content, r"CEBaB-v1.1/(train_inclusive|dev|test)\.json"):
        yield from (review["description"] for review in json.loads(part))


def pros_and_cons(content: bytes) -> Iterator[str]:
    for part in unzip(content, r".*/Integrated\w+\.txt"):
        yield from map(html.unescape, re.findall(r"<(?:Pros|Cons)>(.*)</", decode(part)))


def guided_dialogue(content: bytes) -> Iterator[str]:
    pattern = r'"speaker": "USER",\s*"utterance": (".*")'
    return map(json.loads, re.findall(pattern, decode(content)))


def taskmaster(content: bytes) -> Iterator[str]:
    for dialogue in json.loads(content):
        yield from (u["text"] for u in dialogue["utterances"] if u["speaker"].lower() == "user")


def star(content: bytes) -> Iterator[str]:
    events = json.loads(content)["Events"]
    return (e["Text"] for e in events if e["Agent"] == "User" and e["Action"] == "utter")


def hwu(content: bytes) -> Iterator[str]:
    return (row["answer_from_user"] for row in rows(content, ";"))


def rasa(content: bytes) -> list[str]:
    examples = re.findall(r"(?m)^      - (.*)", decode(content))
    return [re.sub(r"\[(.*?)\](?:\(.*?\)|\{.*?\})", r"\1", text) for text in examples]


def snips(content: bytes) -> Iterator[str]:
    for requests in json.loads(decode(content)).values():
        for request in requests:
            text = "".join(part["text"] for part in request["data"])
            yield text.encode(errors="ignore").decode()  # Some have lone surrogates.


def arxiv(content: bytes) -> Iterator[str]:
    """Yield the titles and abstracts of the last papers in a category."""
    for row in list(rows(lzma.decompress(content), "\t"))[-150:]:
        if "$" not in row["title"] + row["abstract"]:
            yield row["title"]
            yield row["abstract"]


def medquad(content: bytes) -> Iterator[str]:
    """Yield the first question of a page with its answer."""
    pattern = r"(?s)<Question [^>]*>([^<]*)</Question>\s*<Answer>([^<]+)"
    for question, answer in re.findall(pattern, decode(content))[:1]:
        yield detokenize(html.unescape(question)).replace("is (are)", "is")
        yield " ".join(filter(is_paragraph, html.unescape(answer).splitlines()[:3]))


def wordnet(content: bytes) -> Iterator[str]:
    """Yield each sense as "word: gloss", and its examples."""
    for synset in re.split(r"\n(?=\d{8}-)", decode(content).replace("\n    ", " ")):
        lists = {
            key: [item[4:].strip("'\"").replace("''", "'") for item in items.splitlines()]
            for key, items in re.findall(r"  (\w+):\n((?:  - .*\n)+)", synset)
        }
        if "members" in lists and "definition" in lists:
            yield f"{lists['members'][0]}: {lists['definition'][0]}"
            yield from (text for text in lists.get("example", []) if "source: " not in text)


def go_emotions(content: bytes) -> Iterator[str]:
    table = csv.reader(lines(content), delimiter="\t")
    return (row[0] for row in table if "[" not in row[0])  # Names are masked as [NAME].


def columns(*names: str) -> Reader:
    """Return a reader of these columns of a CSV file. It removes links and mentions."""
    return lambda content: (
        re.sub(r"https?:\S+|(?<!\w)@\w+", "", row.get(name, ""))
        for row in rows(content)
        for name in names
    )


def redial(content: bytes) -> Iterator[str]:
    """Yield each message, with the titles of its films in place of their numbers."""
    for dialogue in map(json.loads, content.splitlines()):
        for message in dialogue["messages"]:
            text = message["text"]
            for number, title in dict(dialogue["movieMentions"]).items():
                text = text.replace(f"@{number}", re.sub(r" +\(\d{4}\)", "", title or ""))
            if "@" not in text:
                yield text


def markdown(content: bytes) -> Iterator[str]:
    """Yield the paragraphs of a page, without its front matter, quotations and lists."""
    for block in decode(content).split("---\n", 2)[-1].split("\n\n"):
        if block[:1].isalpha() and is_paragraph(block):
            yield re.sub(r"\[(.*?)\](?:\(.*?\)|\[.*?\])|[*_]", r"\1", block)


def masc_mail(content: bytes) -> Iterator[str]:
    """Yield the paragraphs of the mail, letters and blogs, without their part-of-speech tags."""
    (index,) = unzip(content, r".*/categories\.txt")
    names = re.findall(r"(\S+) (?:email|letters|blog)\b", decode(index))
    for part in unzip(content, f"masc_tagged/({'|'.join(map(re.escape, names))})"):
        for paragraph in re.sub(r"_[^\s_]+(?=\s)", "", decode(part)).split("\n\n"):
            sentences = (line for line in paragraph.splitlines() if " : " not in line)
            text = " ".join(sentences).replace("\u2019", "'")
            text = re.sub(r" (?='(?:m|d|re|ve|ll)\b)", "", text)
            yield detokenize(re.sub(r'" (.*?) "', r'"\1"', text))
