"""The command line. The library is imported inside each command, so that ``--help`` answers at once."""

import functools
import inspect
import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import bayesimpute as bi

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

_SAVED = ".nc"
_READING = (
    *("missing", "text", "declared", "sheet", "sep", "decimal", "dayfirst", "first_year", "encoding"),
    *("skip", "header", "footer", "ragged", "names", "catalog"),
)
_FITTING = ("model", "m", "seed", "analysis", "max_sweeps", "n_jobs")
_QUOTED = r"""'[^']*'|"[^"]*\""""
_SETTING = re.compile(rf"(?:columns=\{{({_QUOTED}): )?(?:bi\.)?Column\((\w+)=((?:{_QUOTED}|[^)])*)\)\}}?")
_DEMO_FORMULA = "body_mass_g ~ flipper_length_mm + sex + species"


def _shared_options(
    m: Annotated[int | None, Option("-m", help="The number of completed tables (20).")] = None,
    seed: Annotated[int | None, Option(help="Fixes the result. Without it, a fresh one is shown.")] = None,
    spec: Annotated[Path | None, Option(help="A TOML file with the model and column settings.")] = None,
    model: Annotated[str | None, Option(help="auto, linear, mixture, naive_bayes, ...")] = None,
    analysis: Annotated[str | None, Option(help="A formula for the tables to be compatible with.")] = None,
    max_sweeps: Annotated[int | None, Option(help="The cap on each chain's length.")] = None,
    n_jobs: Annotated[int | None, Option(help="The most threads to use.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="No progress bar or summary.")] = False,
    missing: Annotated[list[str] | None, Option(help="One more value that means a gap. Repeatable.")] = None,
    text: Annotated[list[str] | None, Option(help="A column to keep as written. Repeatable.")] = None,
    declared: Annotated[
        list[str] | None,
        Option(help="For a value that the file declares missing: .a=gap, job:9=keep, .b=0. Repeatable."),
    ] = None,
    sheet: Annotated[str | None, Option(help="The name of the workbook's sheet.")] = None,
    sep: Annotated[str | None, Option(help="The character between cells.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: '.' or ','.")] = None,
    dayfirst: Annotated[
        bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")
    ] = None,
    first_year: Annotated[int | None, Option(help="The earliest year that two digits can mean.")] = None,
    encoding: Annotated[str | None, Option(help="The text's encoding, such as cp1251.")] = None,
    skip: Annotated[int | None, Option(help="The number of rows above the header.")] = None,
    header: Annotated[int | None, Option(help="The number of rows in the header.")] = None,
    footer: Annotated[int | None, Option(help="The number of last rows that are not cases.")] = None,
    ragged: Annotated[bool | None, Option("--ragged", help="A short row lacks its last cells.")] = None,
    names: Annotated[str | None, Option(help="Column names, with commas, if there is no header.")] = None,
    catalog: Annotated[Path | None, Option(help="The .sas7bcat file of a SAS table.")] = None,
) -> None:
    """Declares the options of every command that can start from a data file."""


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a command that gets those of the shared options that were given, as ``**options``."""
    own = list(inspect.signature(function).parameters.values())[:-1]
    shared = inspect.signature(_shared_options).parameters

    @functools.wraps(function)
    def command(**values: Any) -> None:
        absent = {key for key in shared if values[key] in (None, [])}
        function(**{key: value for key, value in values.items() if key not in absent})

    command.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    command.__annotations__ = {**function.__annotations__, **_shared_options.__annotations__}
    return app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bayesimpute {bi.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian multiple imputation. To see it work: bayesimpute demo"""


@app.command()
def demo() -> None:
    """Impute the Palmer penguins and pool a regression."""
    result = bi.impute(bi.datasets.load("penguins"), m=20, seed=1)
    cells = result.cells().groupby("column", sort=False, observed=True).head(1)
    steps = {
        'result = bi.impute(bi.datasets.load("penguins"), m=20, seed=1)': result,
        "result.cells()  # the first filled cell of each column": cells.map(_brief).to_string(index=False),
        f'result.pool("{_DEMO_FORMULA}")': result.pool(_DEMO_FORMULA),
    }
    for code, shown in steps.items():
        typer.secho(f">>> {code}", bold=True)
        typer.echo(f"{shown}\n")
    typer.echo("For your own data: bayesimpute impute FILE -o completed.csv")


def _brief(value: Any) -> str:
    return str(value) if not isinstance(value, float) else "" if value != value else f"{value:.4g}"


@_command
def impute(
    file: Annotated[
        Path, Argument(help="A CSV, Excel, Parquet, SPSS, Stata or SAS file, or a saved result.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="Tables: .csv .tsv .parquet .xlsx .dta .sav. Whole result: .nc")
    ],
    layout: Annotated[str | None, Option(help="long, mice, stata or spss. By default, by extension.")] = None,
    save: Annotated[Path | None, Option(help="Also save the whole result, as a .nc file.")] = None,
    fit: Annotated[Path | None, Option(help="Fill FILE as new rows, from this saved result.")] = None,
    **options: Any,
) -> None:
    """Fill the gaps of FILE, and write the completed tables."""
    from bayesimpute.files.writing import check_output

    _protect([output, save], [file, fit, options.get("spec"), options.get("catalog")])
    if save and (_is_saved(output) or not _is_saved(save)):
        raise ValueError(f"--save takes a {_SAVED} file, beside an -o file for the tables.")
    if fit and (save or _is_saved(output)):
        raise ValueError("New rows cannot be saved as a result. Write their tables with -o alone.")
    if not _is_saved(output):
        check_output(output, layout)
    elif layout:
        raise ValueError(f"--layout is for tables, and a {_SAVED} file holds the whole result.")
    if fit:
        _refuse(options, {*_FITTING, "spec"} - {"seed"}, "the saved result in --fit decides that")
        result = bi.load(fit).impute_new(_read(file, options), seed=options.get("seed"))
    else:
        fits = None if _is_saved(output) else functools.partial(check_output, output, layout)
        result = _result(file, options, fits)
    if _is_saved(output):
        result.save(output)
    else:
        result.write(output, layout=layout)
    if save:
        result.save(save)
    if not options["quiet"]:
        cells, rows = result.table.n_filled, result.table.n_rows
        typer.echo(f"Filled {cells:,} cells in {rows:,} rows, {len(result)} times (seed {result.seed}).")
        for note in result.notes:
            typer.echo(f"  {note}")
        typer.echo(f"Wrote {output}" + (f" and {save}." if save else "."))


@_command
def pool(
    file: Annotated[Path, Argument(help="A saved result, stacked completed tables, or a data file.")],
    formula: Annotated[str, Argument(help="Such as 'y ~ age + sex' or 'Surv(time, event) ~ arm'.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Also write the table as .csv.")] = None,
    family: Annotated[str | None, Option(help="Where the outcome does not decide it: poisson, say.")] = None,
    ratios: Annotated[bool, Option("--ratios", help="Give odds, rate or hazard ratios.")] = False,
    **options: Any,
) -> None:
    """Fit FORMULA to each completed table, and combine the fits by Rubin's rules."""
    from bayesimpute.files.atomic import replacing
    from bayesimpute.table.stacks import unstack

    _protect([output], [file, options.get("spec"), options.get("catalog")], ".csv")
    data = None if _is_saved(file) else _read(file, options)
    if data is not None and unstack(data):
        _refuse(options, {*_FITTING, "spec"}, f"{file.name} holds completed tables already")
        pooled = bi.pooling.pool_tables(data, formula, family)
    else:
        result = _result(file, options) if data is None else _fit(data, options)
        if data is not None and not options["quiet"]:
            typer.echo(f"Imputed {len(result)} tables with seed {result.seed}.", err=True)
        pooled = result.pool(formula, family)
    table = pooled.ratios() if ratios else pooled.summary()
    typer.echo(repr(table if ratios else pooled))
    if output:
        with replacing(output) as draft:
            # The apostrophe keeps a spreadsheet from taking a term for a formula.
            table.rename(index=lambda term: re.sub(r"^(?=[-+=@])", "'", str(term))).to_csv(draft)


@_command
def report(
    file: Annotated[Path, Argument(help="A saved result, or a data file to impute first.")],
    output: Annotated[Path, Option("--output", "-o", help="The .html file to write.")],
    formula: Annotated[str | None, Option(help="An analysis to pool and show on the page.")] = None,
    family: Annotated[str | None, Option(help="The family of that analysis.")] = None,
    **options: Any,
) -> None:
    """Write one HTML page on the gaps, the model and its diagnostics."""
    _protect([output], [file, options.get("spec"), options.get("catalog")], ".html")
    _result(file, options).report(output, formula, family)
    if not options["quiet"]:
        typer.echo(f"Wrote {output}.")


def _is_saved(path: Path) -> bool:
    return path.suffix.lower() == _SAVED


def _protect(outputs: list[Path | None], inputs: list[Path | None], suffix: str | None = None) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    from bayesimpute.files.atomic import check_destination

    for output in filter(None, outputs):
        target = check_destination(output)
        for source in (path.expanduser().resolve() for path in inputs if path):
            if source in target.parents or (source.exists() and target.exists() and source.samefile(target)):
                raise ValueError(f"Writing {output} would change the input. Choose another name.")
        if suffix and output.suffix.lower() != suffix:
            raise ValueError(f"The output must be a {suffix} file, not {output.name}.")


def _refuse(options: dict[str, Any], names: set[str], reason: str) -> None:
    if given := sorted(names & options.keys()):
        flag = "-m" if given[0] == "m" else f"--{given[0].replace('_', '-')}"
        raise ValueError(f"{flag} does not apply: {reason}.")


def _read(file: Path, options: dict[str, Any]) -> Any:
    given = {key: options[key] for key in _READING if key in options}
    if "names" in given:
        given["names"] = given["names"].split(",")
    if "declared" in given:
        given["declared"] = dict(map(_declaration, given["declared"]))
    return bi.read(file, **given)


def _declaration(option: str) -> tuple[str, str | float]:
    key, _, choice = option.rpartition("=")
    if not key:
        raise ValueError(f"--declared takes CODE=gap, CODE=keep or CODE=NUMBER, not {option!r}.")
    return key, float(choice) if re.fullmatch(r"-?\d+(\.\d+)?", choice) else choice


def _result(file: Path, options: dict[str, Any], fits: Callable[[int, int], Any] | None = None) -> Any:
    if not _is_saved(file):
        return _fit(_read(file, options), options, fits)
    _refuse(options, {*_READING, *_FITTING, "spec"}, f"{file.name} is imputed already")
    return bi.load(file)


def _fit(data: Any, options: dict[str, Any], fits: Callable[[int, int], Any] | None = None) -> Any:
    """Impute, once `fits` has accepted the number of rows and of tables."""
    from bayesimpute import specs

    arguments = specs.load(options["spec"]) if "spec" in options else {}
    arguments |= {key: options[key] for key in _FITTING if key in options}
    if fits:
        fits(len(data), arguments.get("m", 20))
    return bi.impute(data, progress=not options["quiet"], **arguments)


def _with_flags(message: object) -> str:
    """Respell the keyword arguments that the library's messages suggest as the options of this program."""
    text = str(message).replace("dayfirst=True", "--dayfirst").replace("dayfirst=False", "--monthfirst")
    text = text.replace("ragged=True", "--ragged").replace("first_year=", "--first-year ")
    text = re.sub(r"declared=\{'(.*?)': '?(\w+)'?\}", r"--declared='\1=\2'", text)
    text = re.sub(r"(?<![(\w])(missing|text|names)=\[(.*?)\]", _repeated_flag, text)
    text = _SETTING.sub(_spec_setting, text)
    return re.sub(r"(?<![(\w])(skip|header|footer|sep|decimal|sheet|encoding)=(?=\S)", r"--\1 ", text)


def _spec_setting(match: re.Match[str]) -> str:
    value = re.sub(r"(?<![\w'])(True|False)(?![\w'])", lambda word: word[0].lower(), match[3])
    return f"{match[2]} = {value} under [columns.{match[1] or 'NAME'}] in a --spec file"


def _repeated_flag(match: re.Match[str]) -> str:
    values = [match[2]] if "'" in match[2] and "', '" not in match[2] else match[2].split(", ")
    return " ".join(f"--{match[1]}={value}" for value in values)


def main(arguments: list[str] | None = None) -> None:
    """Run the program, and exit: with 1 for a failure, 2 for wrong usage and 130 for Ctrl-C."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # Arrow's own allocator reserves a gigabyte of addresses at once, which is fatal under a 2 GB ulimit.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has no Greek, say
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(
            f"warning: {_with_flags(message)}", err=True
        )
        try:
            status = app(arguments or ["--help"], prog_name="bayesimpute", standalone_mode=False)
        except (KeyboardInterrupt, typer.Abort):
            status = 130
        except Exception as error:
            status = getattr(error, "exit_code", 1)
            typer.echo(f"error: {' '.join(_describe(error).split())}", err=True)
    sys.exit(status or 0)


def _describe(error: Exception) -> str:
    if hasattr(error, "format_message"):
        return f"{error.format_message()} (see --help)"
    expected = isinstance(error, ValueError | OSError | ImportError)
    return _with_flags(error) if expected else f"{type(error).__name__}: {error}"
