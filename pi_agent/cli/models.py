"""`pi-agent models`: what can be used, from the table and the settings alone."""

import json

import click

from pi_agent.cli.console import open_here, print_table
from pi_agent.cli.running import run
from pi_agent.core.messages import Json
from pi_agent.core.provider import Model, ProviderSource


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the models of every provider.")
def models(as_json: bool) -> None:
    """List the models that can be used, and what the other providers need. No server is contacted."""
    providers = [_provider(source) for source in run(_sources())]
    if as_json:
        click.echo(json.dumps(providers, indent=2))
        return
    table = [["MODEL", "CONTEXT", "$ PER MILLION TOKENS, IN / OUT"]]
    not_set_up = []
    for provider in providers:
        if provider["needs"]:
            not_set_up.append([f"{provider['name']}/", provider["needs"]])
        elif provider["models"]:
            table += [_row(model) for model in provider["models"]]
        else:
            table.append([f"{provider['name']}/ID", "", "(any model that the server has; it was not contacted)"])
    print_table(table)
    if not_set_up:
        click.echo("\nNot set up:")
        print_table(not_set_up)


def _row(model: Json) -> list[str]:
    price = "unknown"
    if model["input_price"] is not None:
        price = f"{model['input_price']:g} / {model['output_price']:g}"
    return [model["name"], f"{model['context']:,}", price]


async def _sources() -> list[ProviderSource]:
    async with open_here() as checkout:
        return list(checkout.host.models.sources.values())


def _provider(source: ProviderSource) -> Json:
    listed = [_model(source.describe(model_id)) for model_id in source.model_ids]
    return {"name": source.name, "needs": source.needs, "key_variable": source.key_variable, "models": listed}


def _model(model: Model) -> Json:
    prices = {"input_price": model.price and model.price.input, "output_price": model.price and model.price.output}
    return {"name": model.name, "context": model.context, "max_output": model.max_output, **prices}
