from .command_lines import arguments_of as arguments_of
from .command_lines import command_line as command_line
from .options import plot_option as plot_option
from .options import save_picture as save_picture
from .options import sim_option as sim_option
