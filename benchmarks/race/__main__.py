"""The time to reach a return and hold it, beside the best tuned peer. It prints a table.

python -m benchmarks.race defaults    our defaults, on all the tasks
python -m benchmarks.race tuned       configs/fast, on the gymnax tasks
"""

from benchmarks import record
from benchmarks.race import heats, search, tables
from benchmarks.tasks import GYMNAX, TASKS

if __name__ == "__main__":
    parser = record.parser(__doc__, [*TASKS])
    parser.add_argument("table", choices=("defaults", "tuned", "peers"), help="peers: those alone")
    parser.add_argument(
        "--steps", type=int, default=3, help="of hill climbing, for the leading peer"
    )
    options = parser.parse_args()
    path = options.out / "race.json"

    def part(label, function, *arguments):
        record.each_once(options, path.name, {label: lambda: heats.apart(function, *arguments)})
        return record.read(path)[label]

    for name in (x for x in options.only if x in GYMNAX or options.table != "tuned"):
        floor, trials = part(f"{name} idle", search.idle_return, name), []
        for library in search.libraries(name):
            arguments = name, library, options.steps, floor, trials
            trials += part(f"{name} {library}", search.search, *arguments)
        finals = [
            part(f"{name} finalist {index}", search.run, name, floor, trial)
            for index, trial in enumerate(search.finalists(trials))
        ]
        part(f"{name} peer", heats.peer, name, search.best(finals))
        if options.table != "peers":
            config = f"fast/{name}" if options.table == "tuned" else None
            part(f"{name} {options.table}", heats.ours, name, config)
    if options.table != "peers":
        print(tables.table(record.read(path), options.table))
        tables.draw(record.read(path), options.out / "race.png")
