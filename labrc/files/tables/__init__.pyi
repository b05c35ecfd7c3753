from .csv_writer import write_csv as write_csv
from .form import TableFormat as TableFormat
from .reader import read_table as read_table
from .sheet import Sheet as Sheet
