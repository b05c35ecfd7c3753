from .cell_reports import EnduranceReport as EnduranceReport
from .cell_reports import RetentionReport as RetentionReport
from .cell_reports import SwitchingReport as SwitchingReport
from .report import Report as Report
from .synapse_reports import PairedPulseReport as PairedPulseReport
from .synapse_reports import PlasticityReport as PlasticityReport
from .synapse_reports import SpikeTimingReport as SpikeTimingReport
from .transport_reports import TransferReport as TransferReport
