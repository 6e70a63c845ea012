"""The current schema of the database. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, MetaData, String, Table, Text, UniqueConstraint

metadata = MetaData()

contenders = Table(
    "contenders",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("submission_id", String(200), nullable=False),
    Column("revision", String(64), nullable=False),
    UniqueConstraint("submission_id", "revision", name="one_contender"),
)

# No row is ever changed in place. `key` makes a vote count once. For a vote on a battle, it is the battle's id.
votes = Table(
    "votes",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("key", String(200), nullable=False),
    Column("winner", ForeignKey(contenders.c.id), nullable=False),
    Column("loser", ForeignKey(contenders.c.id), nullable=False),
    Column("at", Double, nullable=False),
    Column("conversation", Text),
    UniqueConstraint("key", name="one_vote"),
)

# The battles that are open for a vote.
battles = Table(
    "battles",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("a", ForeignKey(contenders.c.id), nullable=False),
    Column("b", ForeignKey(contenders.c.id), nullable=False),
    Column("at", Double, nullable=False, index=True),
    Column("conversation", Text),
)
