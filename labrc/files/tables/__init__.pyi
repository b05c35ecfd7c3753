from .csv_writer import write_csv as write_csv
from .form import Form as Form
from .reader import read_table as read_table
from .sheet import Sheet as Sheet
