from .analyse import ANALYSIS_SETTINGS as ANALYSIS_SETTINGS
from .command_lines import command_line as command_line
from .command_lines import run_arguments as run_arguments
from .options import plot_option as plot_option
from .options import save_picture as save_picture
from .options import sim_option as sim_option
from .reference import procedure_page as procedure_page
