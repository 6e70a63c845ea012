"""Creates the tables of contenders, votes and open battles."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "contenders",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("submission_id", sa.String(200), nullable=False),
        sa.Column("revision", sa.String(64), nullable=False),
        sa.UniqueConstraint("submission_id", "revision", name="one_contender"),
    )
    op.create_table(
        "votes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("key", sa.String(200), nullable=False),
        sa.Column("winner", sa.Integer, sa.ForeignKey("contenders.id"), nullable=False),
        sa.Column("loser", sa.Integer, sa.ForeignKey("contenders.id"), nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("conversation", sa.Text),
        sa.UniqueConstraint("key", name="one_vote"),
    )
    op.create_table(
        "battles",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("a", sa.Integer, sa.ForeignKey("contenders.id"), nullable=False),
        sa.Column("b", sa.Integer, sa.ForeignKey("contenders.id"), nullable=False),
        sa.Column("at", sa.Double, nullable=False, index=True),
        sa.Column("conversation", sa.Text),
    )
