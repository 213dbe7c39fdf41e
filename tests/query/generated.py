"""Seeded documents and queries for comparing the evaluator with a server. Values come from the documents."""

import random
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from benchmarks.hysds_failures import documents
from rules_engine.matching.query.mapping import is_indexed

# Letters with odd cases, marks, digits of other scripts, apostrophes and characters outside the basic plane.
AWKWARD = (
    "aabsssSkK''''  _-.:019\n\u0130\u0131\u212a\u03a3\u03c2ßéÉ\u0301²½\u0663\u2167\u2102\u01c5ªµ°\u2019下🚀\U00010400"
)
TEXT_FIELDS = ["error"] * 6 + ["traceback", "short_error", "tags", "user_tags", "text_fields", "id", "extra.note"]
KEYWORD_FIELDS = [
    *("status", "type", "job.type", "msg", "job.job_info.job_queue", "job.username", "job_id", "payload_id"),
    *("error.keyword", "short_error.keyword", "tags.keyword", "extra.note.keyword", "original_index.keyword"),
    *(
        "job.job_info.facts.processorcount",
        "job.job_info.facts.is_virtual",
        "job.job_info.metrics.inputs_localized.url",
    ),
]
NUMBER_FIELDS = [
    *("job.priority", "job.retry_count", "job.job_info.status", "job.job_info.duration", "job.job_info.time_limit"),
    *("job.job_info.metrics.inputs_localized.duration", "extra.count", "extra.ratio"),
]
DATE_FIELDS = ["@timestamp", "job.job_info.time_queued", "job.job_info.cmd_end", "extra.seen", "extra.day"]
BOOLEAN_FIELDS = ["dedup", "job.delivery_info.redelivered", "extra.flag"]
EMPTY_FIELDS = ["job.params.product_id", "traceback.keyword", "nowhere", "job.job_info", "signum"]
PATTERNS = ["*error", "short_*", "tags*", "job.job_info.facts.*", "extra.*", "job.delivery_info.*", "*.keyword", "no*"]
MINIMUMS = [0, 1, 2, 3, -1, "2", "50%", "75%", "-25%", "100%", "2<75%", "1<-1 3<50%"]
ZONES = ["+01:00", "-08:00", "America/Los_Angeles", "Asia/Kolkata", "Europe/London", "UTC"]
CLOCK_CHANGES = [datetime(2025, *when, tzinfo=UTC) for when in [(2, 1), (3, 9, 10), (3, 30, 1), (11, 2, 9)]]
DATE_STEPS = ["+1d", "-7d", "+1M", "+1M-1M", "-12h", "+90m", "-1w", "+1y", "+30s", *(f"/{unit}" for unit in "yMwdhms")]
DATE_FORMATS = {
    "epoch_millis": "%s000",
    "epoch_second": "%s",
    "date": "%F",
    "strict_year_month_day": "%F",
    "date_optional_time": "%FT%H",
    "strict_date_optional_time": "%FT%T+02:00",
    "strict_date_hour_minute": "%FT%H:%M",
    "strict_date_hour_minute_second": "%FT%T",
    "dd/MM/yyyy||uuuu": "%Y",
    "yyyyMMdd": "%Y%m%d",
    "yyyy-MM": "%Y-%m",
    "yyyy-MM-dd HH:mm": "%F %H:%M",
    "yyyy-MM-dd'T'HH:mmZ": "%FT%H:%M+0100",
    "yyyy-MM-dd'T'HH:mm:ss.SSSXXX": "%FT%T.000+05:30",
    "MM/dd/yyyy HH:mm:ss.SSSSSS": "%m/%d/%Y %T.%f",
}
STRING_PIECES = [
    *("error", "code", "exit", "to", "1", "fail", "tags:", "error:", "job.priority:", "_exists_:", "\\u0031", "É"),
    *(" AND ", " OR ", "NOT ", " TO ", "&&", "||", "^2", "~0", '"~2', ">=", *'     ""(())[]{}+-|!*?/\\:<\t'),
]
REGEXP_PIECES = [*'eort1G....**++??||&~()()[]^-\\@#"{}<>', "[a-z]", "{2}", "{1,}", "<1-20>", r"\d", r"\W", ".*", "err"]
SPECIAL = re.compile(r'[\\+\-!():^\[\]"{}~*?|&/ \n\t\r]')


def awkward_text(rng, longest=14):
    return "".join(rng.choices(AWKWARD, k=rng.randrange(longest)))


def corpus(count, seed):
    """Status documents, some with unmapped fields of every type and with values that the server has to coerce."""
    rng, found = random.Random(seed), list(documents(count, seed))
    for document in found:
        if rng.random() < 0.4:
            document["extra"] = {
                "note": rng.choice([awkward_text(rng), "Disk quota exceeded", ["first try", "second try"], "", "5"]),
                "count": rng.choice([0, 5, -3, 143, 2**53 + 1, [1, [2, 3]], None]),
                "ratio": rng.choice([0.1, 2.5, -0.0, 16777217.0, 5.0]),
                "flag": rng.random() < 0.5,
                "seen": rng.choice(["2025-02-03", "2025-03-09T02:30:00-08:00", "2025-01-31T23:59:59.9999"]),
                "day": rng.choice(["2025/02/03", "2025/03/09 12:00:00"]),
            }
        match rng.randrange(25):
            case 0:
                document["job"]["priority"] = rng.choice(["7", 3.9, [1, 8]])
            case 1:
                document["job.username"] = "dotted key"
            case 2:
                document["msg"] = [None, 12, 2.5, False, "🚀" * rng.choice([128, 129])]
            case 3:
                document.update(dedup=rng.choice(["true", "false", ""]), tags=[])
            case 4 | 5:
                document["error"] = awkward_text(rng, 40)
            case 6:
                document["job"]["job_info"]["cmd_end"] = rng.choice([1738540800000, "2025-02", "2025-02-03T04"])
    return found


def formatted_date(rng, around):
    """A format, and a moment near `around` in it."""
    moment = around + timedelta(minutes=30 * rng.randrange(-24, 24))
    name, spelling = rng.choice(list(DATE_FORMATS.items()))
    text = moment.strftime(spelling.replace("%s", str(int(moment.timestamp()))))
    if rng.random() < 0.5:
        text += "||" + "".join(rng.choices(DATE_STEPS, k=rng.randrange(3)))
    return name, text


def _gather(values, name, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            _gather(values, f"{name}.{key}".lstrip("."), inner)
    elif isinstance(value, list):
        for inner in value:
            _gather(values, name, inner)
    elif value is not None and (is_indexed(name) or name in EMPTY_FIELDS):
        values[name].append(value[-300:] if isinstance(value, str) else value)


class Queries:
    def __init__(self, sources, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice
        self.values = defaultdict(list)
        _gather(self.values, "", sources)

    def chance(self, share):
        return self.rng.random() < share

    def some(self, share=0.25, **choices):
        return {key: self.pick(values) for key, values in choices.items() if self.chance(share)}

    def several(self, make, least=1, most=3):
        return [make() for _ in range(self.rng.randint(least, most))]

    def field(self):
        groups = [TEXT_FIELDS, KEYWORD_FIELDS, NUMBER_FIELDS, DATE_FIELDS, BOOLEAN_FIELDS, EMPTY_FIELDS]
        return self.pick(self.rng.choices(groups, [9, 5, 2, 2, 1, 0.5])[0])

    def string_field(self):
        return self.pick(TEXT_FIELDS + KEYWORD_FIELDS) if self.chance(0.95) else self.field()

    def fields(self):
        names = self.several(lambda: self.pick([self.string_field()] * 6 + [self.field(), self.pick(PATTERNS)]))
        return [name + self.pick([""] * 6 + ["^2"]) for name in names]

    def sample(self, field):
        return self.pick(self.values.get(field.removesuffix(".keyword")) or self.values["error"])

    def words(self, field="error", most=4):
        words = str(self.sample(field)).split(" ")
        start = self.rng.randrange(len(words))
        words = words[start : start + self.rng.randint(1, most)]
        if self.chance(0.15):
            self.rng.shuffle(words)
        if len(words) > 2 and self.chance(0.2):
            del words[1]
        return self.pick([str, str, str, str.lower, str.upper])(" ".join(words))[:80]

    def token(self, field="error"):
        return self.pick(re.findall(r"[^\W\d_]+|\d+", self.words(field)) or ["error"])

    def date(self, field):
        moment = str(self.sample(field))
        text = moment[: self.pick([4, 7, 10, 10, 10, 13, 16, 19, 23, 40])]
        if len(text) in (16, 19) and self.chance(0.4):
            text += self.pick(["Z", "+02:00", "-0800", "+01"])
        if self.chance(0.3):
            text += "||" + "".join(self.several(lambda: self.pick(DATE_STEPS), 0, 2))
        return self.pick([text] * 12 + [1738540800000, "1740787200000", "2025-02-30", "2025-2-3", "soon"])

    def value(self, field):
        if field in DATE_FIELDS:
            return self.date(field)
        if field in NUMBER_FIELDS and self.chance(0.4):
            return self.pick([4.5, -0.5, "5", "5.0", "1e1", "+2", "5d", " 3", 0, 0.1, 2**31, 2**53, "many", "", True])
        if field in TEXT_FIELDS:
            return self.pick([self.token(field).lower()] * 4 + [self.token(field), self.words(field)])
        value = self.sample(field)
        return self.pick([value] * 5 + [str(value), str(value).lower(), str(value).upper()])

    def wildcard(self, field):
        characters = [re.sub(r"[*?\\]", r"\\\g<0>", character) for character in str(self.value(field))[:60]]
        for _ in range(self.rng.randint(1, 2)):
            start, mark = self.rng.randint(0, len(characters)), self.pick("**?")
            characters[start : start + (self.pick([0, 2, 8, 60]) if mark == "*" else 1)] = [mark]
        return "".join(characters)

    def regexp(self, field):
        def piece(character):
            plain = re.sub(r"\W", r"\\\g<0>", character)
            if self.chance(0.8):
                return plain
            classes = [r"\d", r"\w", r"\S", r"\D+", r"[\w\-]", "[a-m]", "[^a-m]", "[A-Z0-9]", "<0-12>", "<1-5>", "~x"]
            others = [
                ".",
                ".*",
                "@",
                "()",
                "(#|.)",
                ".{1,3}",
                f"{plain}?",
                f"{plain}+",
                f"({plain}|z)",
                f'"{character}"',
            ]
            return self.pick([*classes, *others, f"[{plain}x]", f"{plain}{{1}}", f"{plain}{{0,}}"])

        text = str(self.value(field))
        pattern = "".join(map(piece, text[:12])) + ".*" * (len(text) > 12)
        shapes = ["{}"] * 8 + [".*{}.*", "{}|job.*", "~({})", "({})&.*[0-9]", ".*e.*&~({})", "^{}$", "({}", "{}{{"]
        return self.pick(shapes).format(pattern)

    def range(self):
        field = self.pick([self.field(), self.pick(DATE_FIELDS), self.pick(NUMBER_FIELDS)])
        keys = self.pick(["gt", "gte", "lt", "lte", "gt lt", "gte lte", "gte lt", "from to", "from"]).split()
        body = {key: self.value(field) if self.chance(0.97) else None for key in keys}
        if "from" in body:
            body |= self.some(0.5, include_lower=[True, False], include_upper=[True, False])
        if field in DATE_FIELDS and self.chance(0.3):
            name, value = formatted_date(self.rng, self.pick(CLOCK_CHANGES))
            body = {keys[0]: value, "format": name}
        return {"range": {field: body | self.some(0.3 if field in DATE_FIELDS else 0.02, time_zone=ZONES)}}

    def term_level(self):
        name = self.pick(["term", "term", "prefix", "wildcard", "regexp"])
        field = self.field() if name == "term" else self.string_field()
        value = {"wildcard": self.wildcard, "regexp": self.regexp}.get(name, self.value)(field)
        options = self.some(case_insensitive=[True, True, False]) | self.some(0.05, boost=[2], _name=["mine"])
        if name == "prefix":
            value = str(value)[: self.rng.randrange(12)]
        if name == "regexp":
            options |= self.some(flags=["ALL", "NONE", "INTERVAL|ANYSTRING", "complement|intersection"])
        if name != "term":
            options |= self.some(0.05, rewrite=["constant_score"])
        return {name: {field: {"value": value, **options} if options else value}}

    def set_level(self):
        field = self.field()
        return self.pick(
            [
                {"terms": {field: self.several(lambda: self.value(field), 0, 4), **self.some(0.1, boost=[1.5])}},
                {"exists": {"field": self.pick([field, field, self.pick(PATTERNS), "extra", "job.job_info.metrics"])}},
                {"ids": {"values": self.several(lambda: self.sample("payload_id"), 0)}},
                {"term": {"_id": self.sample("payload_id")}},
            ]
        )

    def text(self, field):
        return self.words(field) if field in TEXT_FIELDS or self.chance(0.2) else self.value(field)

    def unfinished(self, text):
        """Ends in four letters or more, so that the server's cut at 50 completions does not matter."""
        found = re.match(r".*[^\W\d_]{4}", str(text), re.DOTALL)
        return found[0][: -1 if self.chance(0.5) else None] if found else "Failed to down"

    def match(self):
        name = self.pick(["match"] * 3 + ["match_phrase"] * 3 + ["match_phrase_prefix", "match_bool_prefix"])
        field = self.pick([self.field(), self.pick(TEXT_FIELDS)])
        text = self.unfinished(self.text(field)) if name == "match_phrase_prefix" else self.text(field)
        options = self.some(0.4, slop=[0, 1, 2, 3, 10, 99]) if "phrase" in name else {}
        if "phrase" not in name:
            options |= self.some(operator=["and", "OR", "AND"], minimum_should_match=MINIMUMS)
        if name == "match":
            options |= self.some(lenient=[True, False])
        if name != "match_bool_prefix":
            options |= self.some(0.1, zero_terms_query=["all", "none"])
        return {name: {field: {"query": text, **options} if options else text}}

    def multi_match(self):
        types = ["best_fields", "most_fields", "cross_fields", "cross_fields", "phrase", "phrase_prefix", "bool_prefix"]
        body = {"query": f"{self.text(self.field())}" + self.pick(["", "", " " + self.token("tags")])}
        body |= self.some(0.8, fields=[self.fields()], type=types)
        body |= self.some(operator=["and", "or"], minimum_should_match=MINIMUMS, lenient=[True, True, False])
        body |= self.some(0.1, slop=[1, 3], tie_breaker=[0.3], zero_terms_query=["all"])
        if body.get("type") == "phrase_prefix":
            body["query"] = self.unfinished(body["query"])
        return {"multi_match": body}

    def escaped(self, value):
        return SPECIAL.sub(r"\\\g<0>", str(value)) or "x"

    def quoted(self, value):
        return '"' + re.sub(r'["\\]', r"\\\g<0>", str(value)) + '"'

    def query_term(self, field):
        def bound():
            return self.pick([self.quoted(self.value(field)), self.token(field), "*"])

        makers = [
            (5, lambda: self.token(field)),
            (2, lambda: self.escaped(self.value(field))),
            (1, lambda: self.words(field, 1) or "x"),
            (4, lambda: self.quoted(self.text(field)) + self.pick([""] * 5 + ["~1", "~3", "~"])),
            (1.5, lambda: self.escaped(str(self.value(field))[: self.rng.randint(1, 9)]) + "*"),
            (1, lambda: re.sub(r"\\\\\\?([*?])|\\([*?])", r"\1\2", self.escaped(self.wildcard(field)))),
            (0.7, lambda: "/" + self.regexp(field) + "/"),
            (0.7, lambda: f"{self.pick('[{')}{bound()} TO {bound()}{self.pick(']}')}"),
            (0.7, lambda: self.pick([">", ">=", "<", "<="]) + self.escaped(self.value(field))),
            (0.5, lambda: self.pick(["*", "true", "2025", '"--"', "\\-", "-", "\\u0065rror", "0000", "nowhere"])),
        ]
        return self.rng.choices([make for _, make in makers], [weight for weight, _ in makers])[0]()

    def query_text(self, field="error", depth=0):
        def clause():
            name = self.field() if self.chance(0.35) else None
            is_group = depth < 2 and self.chance(0.15)
            body = f"({self.query_text(name or field, depth + 1)})" if is_group else self.query_term(name or field)
            if self.chance(0.04):
                return f"_exists_:{self.field()}"
            if name and self.chance(0.1):
                name = self.pick([*PATTERNS, "*"]).replace("*", "\\*")
            modifier = self.pick([""] * 10 + ["+", "-", "NOT ", "!"])
            return modifier + (f"{name}:" if name else "") + body + self.pick([""] * 15 + ["^2"])

        clauses = self.several(clause, 1, 4 - depth)
        return (
            "".join(one + self.pick([" ", " ", " ", " AND ", " OR ", " && ", " || "]) for one in clauses[1:])
            + clauses[0]
        )

    def damaged(self, text):
        place = self.rng.randint(0, len(text))
        return (
            text[:place]
            + self.pick(['"', "(", ")", ":", "\\", "-", "+", "|", " ", "*", "/", "^", "]", ""])
            + text[place + self.pick([0, 1]) :]
        )

    def string_options(self):
        body = self.some(0.6, fields=[self.fields(), ["error"], ["error", "traceback"]])
        body |= self.some(default_operator=["AND", "and", "OR"], analyze_wildcard=[True], lenient=[True, True, False])
        return body | self.some(0.15, minimum_should_match=MINIMUMS) | self.some(0.04, quote_field_suffix=[".keyword"])

    def query_string(self):
        body = self.string_options() | self.some(0.05, allow_leading_wildcard=[False], escape=[True], phrase_slop=[2])
        body |= self.some(0.1, type=["cross_fields", "most_fields", "phrase", "bool_prefix"], time_zone=ZONES)
        if "fields" not in body:
            body |= self.some(0.4, default_field=["error", "*", self.field(), self.pick(PATTERNS)])
        text = self.query_text()
        return {"query_string": {"query": self.damaged(text) if self.chance(0.12) else text, **body}}

    def simple_text(self, depth=0):
        def clause():
            choices = [self.token(), self.token(), self.words(most=1), self.token()[:4] + "*", self.words(most=1) + "*"]
            choices += [
                self.quoted(self.words()) + self.pick(["", "", "~2", "~"]),
                self.escaped(self.value(self.field())),
            ]
            body = f"({self.simple_text(depth + 1)})" if depth < 2 and self.chance(0.15) else self.pick(choices)
            return self.pick([""] * 8 + ["-", "-", "--"]) + body + self.pick([" ", " ", " + ", " | ", "+", "|"])

        return "".join(self.several(clause, 1, 4 - depth)).rstrip(" +|")

    def simple_query_string(self):
        flags = ["ALL", "NONE", "OR|AND|PREFIX", "WHITESPACE|PHRASE|NOT", "whitespace|precedence|escape|phrase|near"]
        text, body = self.simple_text(), self.string_options() | self.some(0.2, flags=flags)
        return {"simple_query_string": {"query": self.damaged(text) if self.chance(0.3) else text, **body}}

    def soup(self):
        """Pieces of syntax in any order, for each of the parsers."""
        name = self.pick(["query_string", "query_string", "simple_query_string", "regexp", "wildcard"])
        pieces = REGEXP_PIECES if name in ("regexp", "wildcard") else STRING_PIECES
        text = "".join(self.several(lambda: self.pick(pieces), 1, 8))
        if name in ("regexp", "wildcard"):
            return {name: {self.pick(["error", "short_error.keyword"]): self.pick(["{}", "{}.*", "*{}*"]).format(text)}}
        options = self.some(0.8, fields=[["error"], ["error", "tags", "status"]])
        return {name: {"query": text, **options, **self.some(default_operator=["and"], minimum_should_match=[2])}}

    def compound(self, depth):
        def inner():
            return self.query(depth + 1)

        if self.chance(0.2):
            return self.pick(
                [
                    {"constant_score": {"filter": inner(), "boost": 2}},
                    {"dis_max": {"queries": self.several(inner), "tie_breaker": 0.5}},
                    {"boosting": {"positive": inner(), "negative": {"match_all": {}}, "negative_boost": 0.5}},
                    {self.pick(["match_all", "match_none"]): {}},
                ]
            )
        shares = {"must": 0.3, "filter": 0.2, "should": 0.6, "must_not": 0.35}
        body = {
            key: self.several(inner, 0, 4 if key == "should" else 2) if self.chance(0.8) else inner()
            for key, share in shares.items()
            if self.chance(share)
        }
        return {"bool": body | self.some(minimum_should_match=MINIMUMS) | self.some(0.05, adjust_pure_negative=[False])}

    def query(self, depth=0):
        makers = [self.term_level, self.set_level, self.range, self.match, self.multi_match, self.query_string]
        makers += [self.simple_query_string, lambda: self.compound(depth)]
        return self.rng.choices(makers, [4, 1.5, 2, 3, 2, 6, 2.5, 2 * (depth < 2)])[0]()
