select site, stay, age, stage from read_csv('{{ env_var("STAYS_CSV") }}')
