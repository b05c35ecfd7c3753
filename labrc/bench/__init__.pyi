from .bench import Bench as Bench
from .bench_file import BenchFile as BenchFile
from .checkup import check_bench as check_bench
from .control import Control as Control
from .probing import meters_for as meters_for
from .probing import probe_levels as probe_levels
from .rack import Rack as Rack
from .seam import Seam as Seam
