import click

from rules_engine.cli.job_action import act_on_job
from rules_engine.cli.options import author_option, format_option, ledger_option, reason_option


@click.command("resolve")
@click.argument("job_id")
@click.option("--completed", is_flag=True, help="It did publish.")
@click.option("--retry", is_flag=True, help="It did not: release the claim, and run it again.")
@reason_option
@author_option
@ledger_option
@format_option
def command(job_id: str, completed: bool, retry: bool, reason: str, author: str, ledger_url: str, output: str) -> None:
    """Settle an uncertain job, after looking at its destination.

    \b
    Examples:
      rules-engine resolve scene-42 --completed
      rules-engine resolve scene-42 --retry --reason "the bucket is empty"
    """
    from rules_engine.policy.actions import resolve

    if completed == retry:
        raise click.UsageError("give one of --completed and --retry")
    act_on_job(
        ledger_url, job_id, lambda step: resolve(step, completed=completed, author=author, reason=reason), output
    )
