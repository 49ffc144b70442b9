"""The functions of groups and the parts of dates, against pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

TOTALS = ("sum", "median", "std", "min", "max", "count")


@pytest.fixture
def table(cli):
    rng, size = np.random.default_rng(0), 120

    def with_gaps(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(size) < 0.15)

    times = pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(rng.integers(0, 3000, size), unit="m")
    table = pd.DataFrame(
        {
            "user": rng.integers(0, 9, size) ** 2 // 5,
            "run": np.sort(rng.integers(0, 50, size)),
            "city": with_gaps(rng.choice(["a", "b", "c"], size), object),
            "kind": pd.Categorical(rng.choice(["u", "v"], size), ["v", "w", "u"]),
            "v": with_gaps(rng.normal(size=size), float),
            "n": with_gaps(rng.integers(-3, 4, size), "Int64"),
            "t": with_gaps(times, times.dtype),
        }
    )
    table.to_parquet("in.parquet")
    return table


def assert_close(actual, expected, name=""):
    actual, expected = (pd.Series(each).to_numpy(float, na_value=np.nan) for each in (actual, expected))
    np.testing.assert_allclose(actual, expected, atol=1e-12, err_msg=name)


def job(steps):
    Path("job.yaml").write_text(f"input: in.parquet\nsteps: [{steps}]\noutput: '{{split}}.parquet'\n")
    return "run job.yaml"


@pytest.mark.parametrize("memory", ["", "--memory 64K"])
@pytest.mark.parametrize("per", ["user", "run", "city", "kind", "city --per n", "user --per city", ""])
def test_each_function_is_as_in_pandas(cli, table, per, memory):
    by = table.groupby(per.split(" --per ") if per else np.zeros(len(table)), observed=True, dropna=False)
    expected = {"v - mean(v)": table.v - by.v.transform("mean"), "count(city)": by.city.transform("count")}
    for key in "vn":
        expected |= {f"{name}({key})": by[key].transform(name) for name in TOTALS}
        expected |= {f"cumsum({key})": by[key].cumsum(), f"lag({key}, -2)": by[key].shift(-2)}
    expected |= {f"rank(n, '{ties}')": by.n.rank(ties) for ties in ("min", "max", "first", "dense")}
    expected |= {
        "rank(-n)": by.n.rank(ascending=False),
        "std(v, 0)": by.v.transform("std", ddof=0),
        "lag(lag(v))": by.v.shift(2),
        "lag(v, 500)": by.v.shift(500),
        "sum(user > 3)": by.user.transform(lambda user: (user > 3).sum()),
        "(t - lag(t, 1)) / '1h'": by.t.diff() / pd.Timedelta("1h"),
        "hour(max(t))": by.t.transform("max").dt.hour,
    }
    options = f"--per {per} {memory}" if per else memory
    assignments = " ".join(f'"r{number} = {text}"' for number, text in enumerate(expected))
    cli(f"compute in.parquet {assignments} 'c = lag(city)' 'k = lag(kind)' {options} -o o.parquet")
    result = pd.read_parquet("o.parquet")
    for number, (text, values) in enumerate(expected.items()):
        assert_close(result[f"r{number}"], values, text)
    assert result.c.fillna("-").tolist() == by.city.shift().fillna("-").tolist()
    pd.testing.assert_series_equal(result.k, by.kind.shift(), check_names=False)


@pytest.mark.parametrize("rows", [0, 1, 300])
def test_a_matrix_goes_by_columns_and_sums_keep_their_digits(cli, rows):
    rng = np.random.default_rng(1)
    g = rng.integers(0, 4, rows)
    x = rng.random((rows, 5)) * np.where(g == 0, 1e18, 1)[:, None]
    np.savez("in.npz", x=x, g=g)
    cli("compute in.npz 'c = cumsum(x)' 'm = max(x)' 'l = lag(x)' 'r = rank(g)' --per g --memory 32K -o o.npz")
    result = np.load("o.npz")
    assert result["c"].shape == result["m"].shape == result["l"].shape == x.shape
    for own in (g == each for each in np.unique(g)):
        np.testing.assert_array_equal(result["c"][own], x[own].cumsum(0))
        assert (result["m"][own] == x[own].max(0)).all()
        np.testing.assert_array_equal(result["l"][own][1:], x[own][:-1])


@pytest.mark.parametrize(
    "values", [[2**62, 2**62, -(2**62)], [-(2**63), -1, 5], np.uint64([2**63, 2**63]), [1e308] * 2]
)
def test_a_running_sum_never_overflows(cli, values):
    np.savez("in.npz", x=values, g=np.arange(len(values)))
    assert "does not fit" in cli.refuses("compute in.npz 'c = cumsum(x)' -o o.npz")
    cli("compute in.npz 'c = cumsum(x)' --per g -o o.npz")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("'a = v + 1' --per user", "changes nothing"),
        ("'a = mean(city)'", "needs numbers"),
        ("'a = cumsum(t)'", "needs numbers"),
        ("'a = lag(v, n)'", "whole number"),
        ("'a = rank(v, 1)'", "rule for ties"),
        ("'a = max(v, 0)'", "use maximum"),
        ("'a = mean(3)'", "single value"),
        ("'a = hour(v)'", "dates"),
        ("\"a = hour(t, 'Mars')\"", "not a time zone"),
    ],
)
def test_mistakes_are_refused(cli, table, arguments, words):
    assert words in cli.refuses(f"compute in.parquet {arguments} -o o.parquet")


def test_where_works_within_groups_and_on_dates(cli, table):
    cli("take in.parquet --where 'count(v) >= 12 and weekday(t) == 6' --per user -o o.parquet")
    kept = table[(table.groupby("user").v.transform("count") >= 12) & (table.t.dt.weekday == 6)]
    assert 0 < len(kept) < len(table)
    assert_close(pd.read_parquet("o.parquet").v, kept.v)


def test_an_operand_is_matched_by_name_inside_a_function(cli):
    pd.DataFrame({"v": [1, 2, 3]}, pd.Index(list("abc"), name="id")).to_parquet("in.parquet")
    pd.DataFrame({"w": [30, 10, 20]}, pd.Index(list("cab"), name="id")).to_parquet("other.parquet")
    cli("compute in.parquet 'a = v + w' 'b = v + lag(w, 0)' --with w=other.parquet:w -o o.parquet")
    result = pd.read_parquet("o.parquet")
    assert result.a.tolist() == result.b.tolist() == [11, 22, 33]


SPLIT = "split: {counts: [80, 40]}"


def test_joined_keys_can_be_planned_after_another_step(cli, table):
    cli(job("compute: a = user + 1, split: {fractions: [0.5, 0.5], groups: 'a,kind'}"))
    train, test = (pd.read_parquet(f"{name}.parquet")[["a", "kind"]] for name in ("train", "test"))
    assert train.merge(test).empty


@pytest.mark.parametrize("call", ["mean(v)", "count(v)", "rank(v)", "lag(v, -1)", "cumsum(v - min(v))"])
def test_a_look_at_later_rows_before_a_split_is_a_leak(cli, table, call):
    step = f"compute: {{assignments: 'a = {call}', per: user%s}}"
    assert "fit: all" in cli.refuses(job(f"{step % ''}, {SPLIT}"))
    assert "fit: all" in cli.refuses(job(f"{step % ''}, split: {{fractions: [0.5, 0.5], groups: run}}"))
    cli(job(f"{step % ', fit: all'}, {SPLIT}"))
    cli(job(f"{step % ''}, split: {{fractions: [0.5, 0.5], groups: user}}"))


def test_a_look_at_earlier_rows_is_no_leak(cli, table):
    cli(job(f"compute: {{assignments: 'a = lag(v, 1) + cumsum(v)', per: user}}, {SPLIT}"))


@pytest.mark.parametrize("keys", [["user"], ["user", "city"]])
def test_after_a_split_the_totals_are_the_training_parts(cli, table, keys):
    per, assignments = " --per ".join(keys), "'m = mean(v)' 'c = count(v)' 'top = max(n)'"
    step = f"compute: {{assignments: [m = mean(v), c = count(v), top = max(n)], per: {keys}, save-fit: fit.npz}}"
    cli(job(f"{SPLIT}, {step}"))
    train, test = table[:80], table[80:]
    totals = train.groupby(keys, dropna=False).agg(m=("v", "mean"), c=("v", "count"), top=("n", "max"))
    expected = test.merge(totals.reset_index(), "left", on=keys)
    expected["c"] = expected.c.fillna(0)
    test[keys].to_parquet("new.parquet", index=False)
    cli(f"compute new.parquet {assignments} --per {per} --fit fit.npz -o o.parquet")
    for result in map(pd.read_parquet, ("test.parquet", "o.parquet")):
        for key in totals:
            assert_close(result[key], expected[key], key)


def test_after_a_split_a_whole_column_is_fitted_and_scans_are_not(cli, table):
    cli(job(f"{SPLIT}, compute: ['a = v - mean(v)', 'b = cumsum(v)'], compute: r = rank(v)"))
    result, test = pd.read_parquet("test.parquet"), table.v[80:]
    for key, expected in {"a": test - table.v[:80].mean(), "b": test.cumsum(), "r": test.rank()}.items():
        assert_close(result[key], expected)
    assert "fit: each" in cli.refuses(job(f"{SPLIT}, compute: r = rank(v) / count(v)"))


def test_parts_without_a_common_group_need_a_choice(cli, table):
    steps = "split: {fractions: [0.5, 0.5], groups: user}, compute: {assignments: m = mean(v), per: user%s}"
    assert "fit: each" in cli.refuses(job(steps % ""))
    cli(job(steps % ", fit: each"))
    result = pd.read_parquet("test.parquet")
    assert_close(result.m, result.groupby("user").v.transform("mean"))


PARTS = ("year", "month", "day", "hour", "minute", "weekday", "dayofyear")


@pytest.mark.parametrize(
    ("unit", "zone"),
    [*((unit, None) for unit in ("Y", "W", "D", "h", "ns")), ("ms", "Australia/Lord_Howe"), ("ns", "-03:30")],
)
def test_the_parts_of_dates_are_local(cli, unit, zone):
    seconds = np.r_[np.random.default_rng(2).integers(-(10**9), 2 * 10**9, 200), 1712415600 + np.arange(-2, 2), -1]
    times = np.r_[seconds.astype("M8[s]").astype(f"M8[{unit}]"), np.datetime64("NaT", unit)]
    expected = pd.Series(times if zone else times.astype("M8[s]"))
    if zone:
        expected = expected.dt.tz_localize("UTC").dt.tz_convert(zone)
        expected.to_frame("t").to_parquet("in.parquet")
    else:
        np.savez("in.npz", t=times)
    assignments = " ".join(f"'{part} = {part}(t)'" for part in PARTS)
    cli(f"compute in.{'parquet' if zone else 'npz'} {assignments} -o o.parquet")
    result = pd.read_parquet("o.parquet", columns=list(PARTS))
    for part in PARTS:
        assert_close(result[part], getattr(expected.dt, part), part)


def test_times_with_offsets_need_a_zone(cli):
    Path("in.csv").write_text("t,v\n2024-07-01T00:30:00+02:00,1\n2024-01-01T00:30:00+01:00,2\n")
    assert "Europe/Paris" in cli.refuses("compute in.csv 'h = hour(t)' -o o.csv")
    cli("compute in.csv \"h = hour(t, 'Europe/Paris')\" \"u = hour(t, 'UTC')\" -o o.csv")
    assert pd.read_csv("o.csv")[["h", "u"]].to_numpy().tolist() == [[0, 22], [0, 23]]


@pytest.mark.parametrize("ending", ["+02:00", "Z", ""])
def test_times_with_offsets_are_utc_in_parquet(cli, ending):
    Path("in.csv").write_text(f"t,v\n2024-07-01T00:30:00{ending},1\n")
    cli("from-table in.csv -o o.parquet")
    (time,) = pd.read_parquet("o.parquet").t
    assert time == pd.Timestamp(f"2024-07-01T00:30:00{ending}")
    assert str(time.tz) == ("UTC" if ending else "None")


def test_zoned_times_stay_the_same_moments_in_text(cli, table):
    cli("keep in.parquet t v -o o.csv")
    times = pd.to_datetime(pd.read_csv("o.csv").t)
    assert times.isna().equals(table.t.isna())
    assert (times == table.t)[times.notna()].all()


def test_zoned_times_are_cast_to_their_own_days(cli):
    pd.DataFrame({"t": pd.to_datetime(["1970-01-02", "1969-12-31"]).tz_localize("Asia/Tokyo")}).to_parquet("in.parquet")
    cli("cast in.parquet --key t --dtype int32 --unit D -o o.parquet")
    assert pd.read_parquet("o.parquet").t.tolist() == [1, -1]
