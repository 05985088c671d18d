"""The column names that are recognized by default, and how column names are matched.

The names in the constants are normalized as by :func:`normalize_column_name`, and are in order of precedence.
"""

import re
from collections.abc import Collection, Iterable, Sequence

# These name the endpoints of an edge with the suffixes 1 and 2, as in "node1" and "node2".
ENDPOINT_COLUMN_PREFIXES = ("id", "node", "nodeid", "vertex", "user")
SOURCE_COLUMN_NAMES = (
    *("source", "src", "from", "head", "subject", "start"),
    *("sourceid", "fromid", "fromnodeid", "srcnid", "sender"),
    *(f"{prefix}1" for prefix in ENDPOINT_COLUMN_PREFIXES),
    "startid",
)
TARGET_COLUMN_NAMES = (
    *("target", "dst", "dest", "destination", "to", "tail", "object", "end"),
    *("targetid", "toid", "tonodeid", "dstnid", "receiver"),
    *(f"{prefix}2" for prefix in ENDPOINT_COLUMN_PREFIXES),
    "endid",
)
WEIGHT_COLUMN_NAMES = ("weight", "weights", "edgeweight", "value", "count", "strength")
EDGE_TYPE_COLUMN_NAMES = ("edgetype", "relation", "relationship", "predicate", "rel", "kind", "type")
# Two names that differ only in one of these pairs, as person_a and person_b do, name the endpoints of an edge.
ENDPOINT_NAME_PAIRS = (
    *(("source", "target"), ("source", "destination"), ("src", "dst"), ("src", "dest"), ("src", "tgt"), ("from", "to")),
    *(("head", "tail"), ("subject", "object"), ("start", "end"), ("origin", "destination"), ("left", "right")),
    *(("orig", "dest"), ("origin", "dest")),
    *(("sender", "receiver"), ("sender", "recipient"), ("child", "parent"), ("citing", "cited")),
    *(("follower", "followee"), ("caller", "callee"), ("payer", "payee"), ("buyer", "seller")),
    *(("0", "1"), ("1", "2"), ("a", "b"), ("u", "v"), ("i", "j")),
)
# These columns are endpoints only if the user says so, or if a table has no others.
EDGE_ATTRIBUTE_COLUMN_NAMES = (
    *("time", "timestamp", "date", "datetime", "year", "month", "week", "day", "hour", "duration", "age"),
    *("rating", "score", "amount", "quantity", "price", "distance", "rank"),
)
EDGE_ID_COLUMN_NAMES = ("edgeid", "eid", "linkid", "relid", "relationshipid", "rowid", "unnamed0", "indexlevel0")
# A column with one of these names may number the rows, but may also contain nodes.
ROW_ID_COLUMN_NAMES = ("", "id", "index", "idx", "key", "row", "no", "uuid", "level0", "x")
# A column with one of these names identifies an order, which is neither a user nor an item.
ORDER_ID_COLUMN_NAMES = tuple(
    f"{stem}{suffix}"
    for stem in ("invoice", "order", "transaction", "receipt", "bill", "review")
    for suffix in ("", "id", "no", "number")
)
# Kinds of nodes that are numbered independently of each other. The kinds in the first tuple may share their ids.
PERSON_ENTITY_NAMES = (
    *("user", "customer", "client", "member", "person", "account", "reader", "author", "actor", "student"),
    *("patient", "player", "employee"),
)
OTHER_ENTITY_NAMES = (
    *("item", "product", "movie", "film", "book", "artist", "song", "track", "album", "video", "game", "anime"),
    *("paper", "article", "post", "page", "question", "recipe", "course", "project", "repo", "job", "event"),
    *("business", "merchant", "store", "shop", "restaurant", "hotel", "company", "venue", "location", "device"),
    *("group", "team", "tag", "genre", "category", "topic", "word", "doc", "document", "drug", "disease", "gene"),
    *("protein", "class", "school", "club", "channel", "subreddit", "playlist", "app", "ad", "query", "keyword"),
    *("skill", "sku", "beer", "joke", "news", "podcast", "show", "thread", "forum", "compound", "committee"),
)

# In a node table, a column with one of these names contains the ids only if no other column matches as well.
ROW_NUMBER_COLUMN_NAMES = ("unnamed1", "unnamed0", "indexlevel0", "row", "rownumber", "rank")
ID_COLUMN_NAMES = ("id", "nodeid", "node", "vertex", "name", "key")
LABEL_COLUMN_NAMES = ("class", "classlabel", "target", "y", "label", "labels", "nodelabels")

# The columns of a feature table in long format, which has one row per node and feature.
FEATURE_NAME_COLUMN_NAMES = ("featureid", "feature", "featurename", "attribute", "variable")
FEATURE_VALUE_COLUMN_NAMES = ("value",)

USER_COLUMN_NAMES = (
    *("user", "userid", "customer", "customerid", "member", "memberid", "reader", "readerid"),
    *("username", "clientid", "visitorid", "reviewerid"),
)
ITEM_COLUMN_NAMES = (
    *("item", "itemid", "product", "productid", "movie", "movieid"),
    *("book", "bookid", "artist", "artistid", "song", "songid"),
    *("stockcode", "sku", "asin", "isbn", "itemcode", "productcode", "articleid", "trackid", "businessid"),
)

# The name assigned to a first column whose header is empty, such as the index that pandas writes.
UNNAMED_INDEX_COLUMN = "unnamed 1"

MAX_FORMATTED_NAMES = 12

# A header of Neo4j's import format, such as ":START_ID(Person)", "personId:ID" or "weight:float".
_NEO4J_ID_PATTERN = re.compile(r".*:(START_ID|END_ID|ID)(?:\((.*)\))?")
_ENTITY_AFFIX_PATTERN = re.compile(r"^(source|target|src|dst|id)|(id|idx|index|no|number|key|code)$")
_IDENTIFIER_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|index|idx|uuid|guid|key|no|nr)$)|[a-z]I[dD]$")
_TIME_NAME_PATTERN = re.compile(r"(time|date|timestamp)$|^(date|timestamp)|^(t|ts|step|timestep|year|day|when)$|tedat$")
_NEO4J_TYPE_PATTERN = re.compile(r":(int|long|float|double|string)$")


def normalize_column_name(name: object) -> str:
    """Case-fold a column name, and remove whitespace and the characters ``_#%:.-`` from it.

    >>> normalize_column_name("# From_Node ID")
    'fromnodeid'
    """
    return re.sub(r"[\s_#%:.-]+", "", str(name).casefold())


def find_columns(names: Iterable[str], column_names: Collection[str]) -> dict[str, str]:
    """Map ``names`` to the ``column_names`` that equal them, exactly or else after normalization, in linear time.

    >>> find_columns(["Zip Code", "age", "city"], ["zip_code", "AGE", "age"])
    {'Zip Code': 'zip_code', 'age': 'age'}
    """
    exact_names = set(column_names)
    column_by_normalized_name = {normalize_column_name(name): name for name in reversed(list(column_names))}
    matches = (
        (name, name if name in exact_names else column_by_normalized_name.get(normalize_column_name(name)))
        for name in names
    )
    return {name: column_name for name, column_name in matches if column_name is not None}


def find_column(name: str, column_names: Collection[str]) -> str | None:
    """Return the column that matches one name. To match many, call :func:`find_columns` once."""
    if name in column_names:
        return name
    return find_columns([name], column_names).get(name)


def _normalize_role_name(name: str) -> str:
    """Normalize a column name, reducing a Neo4j header to the part that gives the column's role."""
    match = _NEO4J_ID_PATTERN.fullmatch(name)
    return normalize_column_name(match[1] if match else _NEO4J_TYPE_PATTERN.sub("", name))


def is_identifier_name(name: str) -> bool:
    """Return whether a column is named like an id, as ``order_id`` and ``userId`` are."""
    return _IDENTIFIER_NAME_PATTERN.search(name) is not None


def is_edge_id_name(name: str) -> bool:
    """Return whether a column of an edge table is named like the id of an edge, or of anything else.

    >>> is_edge_id_name("InvoiceNo"), is_edge_id_name("tx_id"), is_edge_id_name("paid")
    (True, True, False)
    """
    normalized_name = normalize_column_name(name)
    is_order_id = normalized_name in ORDER_ID_COLUMN_NAMES and normalized_name.endswith(("id", "no", "number"))
    is_row_id = normalized_name in (*EDGE_ID_COLUMN_NAMES, *ROW_NUMBER_COLUMN_NAMES) and normalized_name != "rank"
    return is_order_id or is_row_id or is_identifier_name(name)


def is_time_name(name: str) -> bool:
    """Return whether a numeric column is named like a point in time.

    >>> is_time_name("unix_time"), is_time_name("created_at"), is_time_name("amount")
    (True, True, False)
    """
    return _TIME_NAME_PATTERN.search(_normalize_role_name(name)) is not None


def get_entity_name(column_name: str) -> str | None:
    """Return the kind of node whose ids a column contains, if its name says so.

    >>> get_entity_name("movieId"), get_entity_name(":END_ID(Film)"), get_entity_name("friend_id")
    ('movie', 'film', None)
    """
    match = _NEO4J_ID_PATTERN.fullmatch(column_name)
    if match:
        return normalize_column_name(match[2]) if match[2] else None
    stem = _ENTITY_AFFIX_PATTERN.sub("", normalize_column_name(column_name))
    return stem if stem in PERSON_ENTITY_NAMES or stem in OTHER_ENTITY_NAMES else None


def are_different_entities(first_column: str, second_column: str) -> bool:
    """Return whether two column names denote kinds of nodes with separate ids, as ``userId`` and ``movieId`` do."""
    entities = {get_entity_name(first_column), get_entity_name(second_column)}
    return len(entities) == 2 and None not in entities and not entities <= set(PERSON_ENTITY_NAMES)


def are_endpoint_names(first_column: str, second_column: str, column_names: Iterable[str]) -> bool:
    """Return whether two of ``column_names`` are named as the two ends of an edge, in either order.

    >>> are_endpoint_names("person_a", "person_b", []), are_endpoint_names("n1", "n2", ["n3"])
    (True, False)
    """
    if are_different_entities(first_column, second_column):
        return True
    names = {_normalize_role_name(first_column), _normalize_role_name(second_column)}
    all_names = set(map(_normalize_role_name, column_names))
    for name in names:
        for source_part, target_part in ENDPOINT_NAME_PAIRS:
            for prefix, found_part, suffix in (name.partition(source_part), name.rpartition(source_part)):
                if found_part and prefix + target_part + suffix in names and not name.isdecimal():
                    # A third name in the series shows that the columns are a list.
                    next_part = chr(ord(target_part) + 1) if len(target_part) == 1 and prefix else None
                    return next_part is None or prefix + next_part + suffix not in all_names
    return False


def find_default_columns(column_names: Iterable[str], default_names: Sequence[str]) -> list[str]:
    """Return the ``column_names`` that normalize to one of ``default_names``, in the order of ``default_names``."""
    normalized_names = [(name, _normalize_role_name(name)) for name in column_names]
    return [
        name
        for default_name in default_names
        for name, normalized_name in normalized_names
        if normalized_name == default_name
    ]


def normalize_requested_names(*requested_columns: str | None) -> list[str]:
    """Normalize the column names among a user's options, skipping unset options and column numbers."""
    return [normalize_column_name(name) for name in requested_columns if name and not name.isdecimal()]


def deduplicate_column_names(names: Sequence[str], *, has_header: bool) -> list[str]:
    """Make column names non-empty and unique, using the 1-based column number.

    >>> deduplicate_column_names(["", "a", "a"], has_header=True)
    ['unnamed 1', 'a', 'a 3']
    >>> deduplicate_column_names(["", ""], has_header=False)
    ['1', '2']
    """
    unique_names: dict[str, None] = {}
    for number, raw_name in enumerate(names, start=1):
        name = raw_name.strip()
        if not name:
            name = f"unnamed {number}" if has_header else str(number)
        if name in unique_names:
            name = f"{name} {number}"
        unique_names[name] = None
    return list(unique_names)


def format_names(names: Sequence[str]) -> str:
    """Join names with commas for a message, eliding the middle of a long list."""
    if len(names) > MAX_FORMATTED_NAMES:
        names = [*names[:8], "…", *names[-3:]]
    return ", ".join(names)
